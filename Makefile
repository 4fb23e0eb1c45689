# `make help` lists the targets.
BUILD ?= build
MAKEFLAGS += --no-builtin-rules --no-print-directory
ifeq ($(filter -j%,$(MAKEFLAGS))$(MAKELEVEL),0)
MAKEFLAGS += -j$(shell nproc)
endif
.DELETE_ON_ERROR:
.SECONDARY:

.PHONY: all run clean help
all: $(BUILD)/quantd ## build build/quantd; installs nothing

include mk/build.mk
include mk/check.mk
include mk/deploy.mk
include mk/fuzz.mk
include mk/install.mk
include mk/web.mk

run: ## install what is missing, build, and serve (flags: ARGS="--listen ...")
	@scripts/install-packages build
	@$(MAKE) all
	exec $(BUILD)/quantd --config config/quantd.ini $(ARGS)

clean: ## remove all that was built or installed under build/
	rm -rf build compile_commands.json

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z_.-]+:.*## / {printf "  %-22s %s\n", $$1, $$2}' Makefile mk/*.mk
