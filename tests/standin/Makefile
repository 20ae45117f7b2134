# Compiles kernels for the stand-in driver: make -C tests/standin OUT=/folder [SOURCES=/a.cu]
SOURCES ?= $(wildcard ../../cuda/*.cu) tickets.cu
CLANG ?= clang
FLAGS = -x c++ -std=c++17 -O2 -gline-tables-only -shared -fPIC -fvisibility=hidden -fno-strict-aliasing \
	-fno-exceptions -ffp-contract=off \
	-fsanitize=array-bounds,shift,signed-integer-overflow -fsanitize-trap=all \
	-include prelude.h -I ../../cuda

vpath %.cu $(sort $(dir $(SOURCES)))

KERNELS = $(patsubst %.cu,$(OUT)/%.kernels,$(notdir $(SOURCES)))

# The stand-in loads all that it finds, so those whose source is gone must go too.
all: $(KERNELS)
	@rm -f $(filter-out $(KERNELS),$(wildcard $(OUT)/*.kernels))

$(OUT)/%.kernels: %.cu prelude.h Makefile $(wildcard ../../cuda/*.cuh)
	@mkdir -p $(OUT)
	$(CLANG) $(FLAGS) $< -o $@
