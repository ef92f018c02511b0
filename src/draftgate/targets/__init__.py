"""The target protocol and the engines that implement it."""
