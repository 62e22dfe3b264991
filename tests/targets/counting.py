"""What mpplanner states for a .tflite file as it is."""

import mpplanner as mp

MLPERF = {
    "DS-CNN": "kws_ref_model",
    "VWW": "vww_96_int8",
    "ResNet-8": "pretrainedResnet_quant",
    "Autoencoder": "ad01_int8",
}


def stated(path, target):
    analysis = mp.analyze(path, tpc=target)
    is_float = any("float file" in note for note in analysis.notes)
    return analysis.usage[mp.BitwidthMode.Float] if is_float else analysis.resource_utilization


def cycles(usage, target):
    return round(usage.latency * mp.load_tpc(target).speed.clock_mhz * 1e6)
