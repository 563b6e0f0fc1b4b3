#!/usr/bin/env bash
# One report through the three services, by reflection alone. Needs grpcurl and jq.
# Usage: examples/grpcurl.sh [UE CHANNEL BS]
set -euo pipefail
ue=${1:-127.0.0.1:50051} channel=${2:-127.0.0.1:50052} bs=${3:-127.0.0.1:50053}

call_method() { grpcurl -plaintext -d @ "$1" "csilink.v1.$2"; }

common='{"model": "context", "config": {"shape": [8, 4], "maxBits": 100}}'
# 32 times 1 + 0j, as little-endian float32 pairs.
ones=$(for _ in {1..32}; do printf '\0\0\200\77\0\0\0\0'; done | base64 -w0)

jq --arg data "$ones" '. + {csi: {shape: [1, 8, 4], data: $data}}' <<<"$common" |
    call_method "$ue" UeService/Encode |
    jq '{batch, uplink: {snrDb: 5}}' |
    call_method "$channel" ChannelService/Carry |
    jq "$common + {batch}" |
    call_method "$bs" BsService/Decode
