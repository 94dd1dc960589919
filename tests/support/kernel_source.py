"""Finds the messages that amdgpu and KFD can log in a kernel's source, and spells each out."""

import re
from dataclasses import dataclass
from pathlib import Path

DRIVER = "drivers/gpu/drm/amd"
ADDRESS = "0000:05:00.0"
LEVELS = {"emerg": 0, "alert": 1, "crit": 2, "err": 3, "error": 3, "warn": 4, "notice": 5,
          "note": 5, "info": 6, "event_log": 6}
ERROR_LEVEL = 3
STRING = r'"(?:[^"\\\n]|\\.)*"'
CALL = re.compile(
    r"\b(dev|pr|drm|drm_file|DRM|DRM_DEV|RAS|RAS_DEV)_(?i:(" + "|".join(LEVELS) + "))"
    rf'(?i:_once|_ratelimited)?\s*\((?:[^";]{{0,200}}?,)??\s*(HW_ERR\s*)?((?:{STRING}[\s\\]*)+)')
# The generic RAS and IP code takes its device from a variable, and DRM_ERROR() names its caller.
PREFIXES = {"dev": "amdgpu {address}: {dev_fmt}", "RAS_DEV": "amdgpu {address}: {dev_fmt}",
            "RAS": "amdgpu {address}: {{1}}", "pr": "amdgpu: ", "DRM": "[drm] ",
            "drm": "amdgpu {address}: [drm] ", "drm_file": "amdgpu {address}: [drm] ",
            "DRM_DEV": "amdgpu {address}: [drm:{function} [amdgpu]] "}
CONVERSION = re.compile(r"%([-+#0 ]*[\d*]*(?:\.[\d*]+)?)(?:hh?|ll?|[zL])?(p[A-Za-z]*|[a-zA-Z%])")
FUNCTION = re.compile(r"^(?:[a-z][\w *]{0,80}[ *])?([a-z]\w+)\(", re.M)
COMMENT = re.compile(rf"{STRING}|/\*.*?\*/|//[^\n]*", re.S)


@dataclass(frozen=True)
class Message:
    path: str
    function: str
    level: int
    format: str
    line: str  # as the log would have it


def spell(format_string):
    """Every number is 7, so that no count is zero, and every string is one word."""
    def value(match):
        flags, kind = match.groups()
        return ("%" if kind == "%" else "word" if kind in "sc" or kind[0] == "p"
                else ("%" + flags.replace("*", "") + kind.replace("u", "d")) % 7)
    return CONVERSION.sub(value, format_string)


def find_prefix(family, level, function, dev_fmt):
    if family == "DRM" and level == ERROR_LEVEL:
        return f"[drm:{function} [amdgpu]] *ERROR* "
    marker = "*ERROR* " * (family in ("drm", "drm_file", "DRM_DEV") and level == ERROR_LEVEL)
    return PREFIXES[family].format(address=ADDRESS, dev_fmt=dev_fmt, function=function) + marker


def read_file(path, name, dev_fmt):
    source = COMMENT.sub(lambda match: match[0] if match[0][0] == '"' else " ",
                         path.read_text(errors="replace"))
    functions = [(match.start(), match[1]) for match in FUNCTION.finditer(source)]
    for call in CALL.finditer(source):
        family, level = call[1], LEVELS[call[2].lower()]
        text = "".join(piece[1:-1] for piece in re.findall(STRING, call[4]))
        text = "[Hardware Error]: " * bool(call[3]) + text
        text = text.encode("latin-1", "replace").decode("unicode_escape").strip().split("\n")[0]
        function = max((f for f in functions if f[0] < call.start()), default=(0, "macro"))[1]
        if text:
            yield Message(name, function, level, text,
                          find_prefix(family, level, function, dev_fmt) + spell(text))


def find_messages(tree):
    """All but those of the display code, which computes nothing."""
    folder = Path(tree) / DRIVER
    dev_fmt = "amdgpu: " * ("#define dev_fmt" in (folder / "amdgpu/amdgpu.h").read_text())
    for path in sorted(folder.rglob("*.c")):
        name = str(path.relative_to(folder))
        if not name.startswith(("display/", "include/")):
            yield from read_file(path, name, dev_fmt)
