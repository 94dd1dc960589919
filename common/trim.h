#pragma once

/* Gives back what only start-up needed: free heap, and the libraries' pages that loading them
 * touched. Those that are used again come back from the page cache. */
void trim_memory(void);
