# WALK_SEEDS=1-100 picks the seeds. tests/walk/test_walk.py has the other variables.
test-walk:
	@$(TOOLS)/setup test
	@$(SUBMAKE) simulator
	@$(RUN) $(PYTEST) -n auto tests/walk

.PHONY: test-walk
