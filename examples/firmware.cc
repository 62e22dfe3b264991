// Runs the model.c that mpplanner writes once, on a blank input, and prints its outputs x 1000.
#include <cstdio>

#include "model.h"
#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"

alignas(16) static uint8_t arena[MODEL_ARENA_BYTES];

int main() {
  static tflite::MicroMutableOpResolver<MODEL_OP_COUNT> resolver;
  MODEL_ADD_OPS(resolver);
  tflite::MicroInterpreter interpreter(tflite::GetModel(model_data), resolver, arena, sizeof arena);
  if (interpreter.AllocateTensors() != kTfLiteOk) return 1;

  // A real value x goes in as round(x / MODEL_INPUT0_SCALE) + MODEL_INPUT0_ZERO_POINT.
  auto* input = interpreter.typed_input_tensor<MODEL_INPUT0_TYPE>(0);
  for (int i = 0; i < MODEL_INPUT0_ELEMENTS; ++i) input[i] = MODEL_INPUT0_ZERO_POINT;
  if (interpreter.Invoke() != kTfLiteOk) return 1;

  const auto* output = interpreter.typed_output_tensor<MODEL_OUTPUT0_TYPE>(0);
  for (int i = 0; i < MODEL_OUTPUT0_ELEMENTS; ++i) {
    const float value = (output[i] - MODEL_OUTPUT0_ZERO_POINT) * MODEL_OUTPUT0_SCALE;
    printf("%d\n", static_cast<int>(1000 * value));
  }
  const int used = interpreter.arena_used_bytes();
  printf("arena: %d of %d bytes\n", used, MODEL_ARENA_BYTES);
}
