"""The logs of gateways, tracers and hosts. To add one, list its function in `known`."""
