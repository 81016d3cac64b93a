#: This release. The build reads it from here.
VERSION = "0.1.0"

#: The version of `/rpc`. Additions do not change it.
RPC_VERSION = 1
