"""Devices without Python: bundles, their runner in c/, and sweeps that drive it over ssh or adb."""
