"""Builds, audits and tests the wheels of every platform, on one x86-64 Linux machine."""
