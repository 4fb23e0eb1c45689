# libFuzzer under ASan and UBSan. The corpus and any findings stay in build/fuzz.

.PHONY: fuzz test-fuzz fuzzer

FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?= arrays gguf pickle importance options results folder text chats calibration \
  service weights models onnx
FUZZ_ISA ?= $(or $(word 2,$(ISAS)),scalar)
FUZZ_LIMIT = -max_total_time=$(FUZZ_SECONDS)

# The kernels are sanitized, but their branches do not guide the search. simd.h looks for a macro
# that only gcc defines.
FUZZ_BUILD = $(MAKE) BUILD=build/fuzz CC=clang ISAS=$(FUZZ_ISA) CFLAGS='-O1 -g1 -w' \
  CPPFLAGS='-D__SANITIZE_ADDRESS__ -DFUZZ_ISA=$(FUZZ_ISA) -include tests/fuzz/one_isa.h' \
  FLAGS_$(FUZZ_ISA)='$(filter-out -O3,$(FLAGS_$(FUZZ_ISA))) -fno-sanitize=fuzzer' \
  VARIANT='-fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all'

# The harness does not guide it either.
$(BUILD)/obj/tests/fuzz/%.o: override VARIANT += -fno-sanitize=fuzzer

$(BUILD)/obj/tests/fuzz/service.o: LIB_FLAGS += $(SERVER_FLAGS)

# For one_isa.h, which their files are given too.
$(BUILD)/server.a: SERVER_FLAGS += -Ilib
$(BUILD)/server.a: $(call objects,\
  $(call sources_under,$(addprefix server/,base net database blobs references)) \
  server/http/exchange/headers.c server/http/uploads/multipart.c)
	@rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/fuzzer: $(call objects,$(wildcard tests/fuzz/*.c) $(LIB_SOURCES)) \
  $(BUILD)/server.a
	@$(LINK) $^ $(shell pkg-config --libs $(SERVER_PACKAGES)) $(OTHER_LIBS) -o $@

build/fuzz/.seeded: tests/fuzz/seeds.py tests/fixtures/shapes.json $(BUILD)/quantd $(VENV)/.installed
	@rm -rf $(@D)/seeds
	@QUANTD=$(BUILD)/quantd PYTHONPATH=.:tests $(VENV)/bin/python $< $(@D)/seeds && touch $@

fuzzer:
	@scripts/install-packages build fuzz
	@+$(FUZZ_BUILD) build/fuzz/fuzzer
	@$(MAKE) build/fuzz/.seeded

fuzz-%: fuzzer
	@tests/fuzz/run $* $(FUZZ_LIMIT)

fuzz: $(FUZZ_TARGETS:%=fuzz-%) ## fuzz each of FUZZ_TARGETS for FUZZ_SECONDS (600)

test-fuzz: FUZZ_LIMIT = -seed=1 -runs=3000
test-fuzz: fuzz ## a short run of each fuzz target, from a fixed random seed
