"""Turns a program into SPIR-V. Nothing here calls Vulkan."""
