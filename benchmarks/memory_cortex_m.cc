// Exits with 0 if TFLite Micro runs MODEL in an arena of BYTES. Built by memory_cortex_m.mk.
// Usage: runner MODEL BYTES
#include <malloc.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"

int main(int, char** argv) {
  FILE* file = fopen(argv[1], "rb");
  fseek(file, 0, SEEK_END);
  const size_t length = ftell(file);
  rewind(file);
  void* model = memalign(16, length);
  fread(model, 1, length, file);

  static tflite::MicroMutableOpResolver<128> resolver;
#include "resolver.inc"

  const size_t size = atoi(argv[2]);
  auto* arena = static_cast<uint8_t*>(memalign(16, size));
  memset(arena, 0, size);
  tflite::MicroInterpreter interpreter(tflite::GetModel(model), resolver, arena, size);
  _Exit(interpreter.AllocateTensors() != kTfLiteOk || interpreter.Invoke() != kTfLiteOk);
}
