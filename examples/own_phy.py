"""Carry the payload over a PHY of your own, with nothing but the generated stubs of the UE and the BS.

This PHY is a transport block with a CRC-32, sent three times in BPSK over Rayleigh fading.
Usage: python examples/own_phy.py UE BS, each as host:port
"""

import sys
import zlib
from collections import Counter

import grpc
import numpy as np

from csilink.datasets.bundled import read_sample
from csilink.v1 import bs_pb2, bs_pb2_grpc, report_pb2, ue_pb2, ue_pb2_grpc

BLOCK_BYTES, COPIES = 40, 3
SNRS_DB = 0, 7, 25


def carry_block(payload: bytes, snr_db: float, rng: np.random.Generator) -> bytes | None:
    """Return the block with its padding, or None if its CRC fails. A payload needs no length field."""
    block = payload.ljust(BLOCK_BYTES, b"\0")
    bits = np.unpackbits(np.frombuffer(block + zlib.crc32(block).to_bytes(4), np.uint8))
    fading, noise = rng.normal(0, 0.5**0.5, (2, COPIES, len(bits), 2)) @ [1, 1j]
    received = fading * (1 - 2.0 * bits) + noise * 10 ** (-snr_db / 20)
    decided = np.packbits((fading.conj() * received).real.sum(0) < 0).tobytes()
    return decided[:-4] if zlib.crc32(decided[:-4]).to_bytes(4) == decided[-4:] else None


def main(ue_address: str, bs_address: str) -> None:
    csi, rng = read_sample("san-francisco").csi[:20], np.random.default_rng(0)
    config = report_pb2.ReportConfig(shape=csi.shape[1:], max_bits=8 * BLOCK_BYTES)
    with grpc.insecure_channel(ue_address) as to_ue, grpc.insecure_channel(bs_address) as to_bs:
        ue, bs = ue_pb2_grpc.UeServiceStub(to_ue), bs_pb2_grpc.BsServiceStub(to_bs)
        measured = report_pb2.CsiBatch(shape=csi.shape, data=csi.tobytes())
        sent = ue.Encode(ue_pb2.EncodeRequest(model="context", config=config, csi=measured), timeout=60).batch

        for snr_db in SNRS_DB:
            request = bs_pb2.DecodeRequest(model="context", config=config, batch=sent)
            for report in request.batch.reports:
                if block := carry_block(report.bits.data, snr_db, rng):
                    report.bits.data, report.bits.num_bits = block, 8 * len(block)
                else:
                    report.ClearField("bits")
                    report.outcome = report_pb2.OUTCOME_CRC_FAILED
            response = bs.Decode(request, timeout=60)

            reconstructed = np.frombuffer(response.csi.data, np.complex64).reshape(response.csi.shape)
            ratios = (
                np.linalg.norm(csi - reconstructed, axis=(1, 2)) / np.linalg.norm(csi, axis=(1, 2))
            ) ** 2
            outcomes = Counter(report_pb2.Outcome.Name(verdict.outcome) for verdict in response.verdicts)
            print(f"{snr_db} dB: NMSE {10 * np.log10(ratios.mean()):.2f} dB, {dict(outcomes)}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
