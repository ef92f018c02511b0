"""The logs of gateways, tracers and hosts. To add one, write its function and list it in `known`."""
