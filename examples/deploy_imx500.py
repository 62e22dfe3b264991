"""Fit the digits CNN into 80% of its 8-bit weights on an IMX500, for Sony's converter.

python examples/deploy_imx500.py FOLDER
"""

import sys
from pathlib import Path

import digits

import mpplanner as mp


def main(folder):
    training, test = digits.load_data()
    model = digits.train(*training)

    target = mp.load_tpc("imx500")
    budget = mp.ResourceUtilization(weights_memory="80%")
    plan = mp.search(model, training[0][:512], target, budget)
    plan.export(folder / "model.imx500.onnx")

    used = plan.resource_utilization
    print(f"Widths    {dict(plan.weight_bits)}")
    print(f"Estimate  {used.weights_memory:,} B of model, {used.activation_memory:,} B of runtime")
    print(f"Accuracy  {digits.accuracy(plan.apply(), *test):.1%}")
    print(f"In {folder}, run: {target.confirm}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "out"))
