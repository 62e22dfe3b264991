"""Fit the digits CNN into 24 KiB of flash on an STM32F746, and write it as .tflite and as C.

python examples/deploy_microcontroller.py FOLDER
"""

import sys
from pathlib import Path

import digits

import mpplanner as mp


def main(folder):
    training, test = digits.load_data()
    model = digits.train(*training)

    budget = mp.ResourceUtilization(weights_memory="24 KiB")
    plan = mp.search(model, training[0][:512], "stm32f746", budget)
    written = plan.export(folder / "model.tflite")
    plan.export(folder / "model.c")

    print(f"File      {written.file_bytes:,} B of {plan.budget.weights_memory:,} B")
    print(f"Arena     {plan.resource_utilization.activation_memory:,} B")
    print(f"Accuracy  {digits.accuracy(plan.apply(), *test):.1%}")
    print(f"Build examples/firmware.cc with {folder / 'model.c'} and TFLite Micro.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "out"))
