"""Fit the digits CNN into 24 KiB of flash on an Ethos-U55, and write what Vela makes of it.

python examples/deploy_ethos_u.py FOLDER
"""

import sys
from pathlib import Path

import digits

import mpplanner as mp


def main(folder):
    training, test = digits.load_data()
    model = digits.train(*training)

    budget = mp.ResourceUtilization(weights_memory="24 KiB")
    plan = mp.search(model, training[0][:512], "ethos-u55", budget)
    result = plan.export(folder / "model.tflite")

    used = plan.resource_utilization
    print(f"Widths    {dict(plan.weight_bits)}")
    print(f"Takes     {used.weights_memory:,} B of flash, {used.activation_memory:,} B of SRAM")
    print(f"Accuracy  {digits.accuracy(plan.apply(), *test):.1%}")
    print(f"Verdict   {plan.verdict}. {plan.reason}")
    print("Wrote    ", result.path, *result.companions)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "out"))
