# Builds TFLite Micro with CMSIS-NN for a Cortex-M, as a program that qemu-arm runs.
# In an empty folder: make -f memory_cortex_m.mk TFLM=... CMSIS_NN=... FLATBUFFERS=... GEMMLOWP=...
# Each of the four names a checkout. CPU=cortex-m0plus leaves out the DSP kernels.
CPU = cortex-m7
HERE := $(dir $(lastword $(MAKEFILE_LIST)))
LITE = $(TFLM)/tensorflow/lite
FLAGS = -mcpu=$(CPU) -mthumb -mfloat-abi=softfp -O1 -w -ffunction-sections --specs=rdimon.specs \
	-DCMSIS_NN -DTF_LITE_STATIC_MEMORY -DNDEBUG -I. -I$(TFLM) -I$(CMSIS_NN) -I$(CMSIS_NN)/Include \
	-I$(FLATBUFFERS)/include -I$(GEMMLOWP)
CXXFLAGS = $(FLAGS) -std=c++17 -fno-rtti -fno-exceptions -fno-threadsafe-statics

OPTIMIZED = $(wildcard $(LITE)/micro/kernels/cmsis_nn/*.cc)
FOLDERS = micro micro/kernels micro/arena_allocator micro/memory_planner micro/tflite_bridge \
	kernels kernels/internal kernels/internal/reference core/api core/c \
	../compiler/mlir/lite/schema ../compiler/mlir/lite/core/api
UNUSED = $(subst cmsis_nn/,,$(OPTIMIZED)) $(wildcard $(LITE)/micro/*test*.cc $(LITE)/micro/*/*test*.cc \
	$(LITE)/micro/kernels/decode*.cc $(LITE)/micro/kernels/decompress*.cc)
SOURCES = $(filter-out $(UNUSED),$(wildcard $(FOLDERS:%=$(LITE)/%/*.cc))) $(OPTIMIZED) \
	$(filter-out %f16.c %f32.c %flt.c,$(wildcard $(CMSIS_NN)/Source/*/*.c)) $(HERE)memory_cortex_m.cc
OBJECTS = $(addprefix objects,$(addsuffix .o,$(abspath $(SOURCES))))

# The C library is that of an A-profile core, whose system calls qemu-arm serves.
runner: $(OBJECTS)
	@arm-none-eabi-g++ -march=armv7-a -mthumb --specs=rdimon.specs $^ -o $@ \
		-Wl,--gc-sections,--no-warn-mismatch

objects/%.cc.o: /%.cc | resolver.inc ruy/profiler/instrumentation.h
	@mkdir -p $(@D) && $(WRAP) arm-none-eabi-g++ $(CXXFLAGS) -c $< -o $@

objects/%.c.o: /%.c
	@mkdir -p $(@D) && $(WRAP) arm-none-eabi-gcc $(FLAGS) -c $< -o $@

# Every kernel of the Python build, but for those of the signal library.
resolver.inc:
	grep -o 'Add[A-Za-z0-9]*();' $(TFLM)/python/tflite_micro/python_ops_resolver.cc \
	| grep -vE 'Decode|Delay|Energy|[Ff]ft|FilterBank|Framer|Overlap|PCAN|Stacker|Window' \
	| sed 's/^/resolver./' > $@

# The kernels use nothing of ruy but its profiler's labels.
ruy/profiler/instrumentation.h:
	mkdir -p $(@D)
	printf '#pragma once\nnamespace ruy::profiler { struct ScopeLabel { ScopeLabel(...) {} }; }\n' > $@
