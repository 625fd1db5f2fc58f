"""One side of SecretFlow's RR22, run in the environment that has `spu`. Rank 0 gets the answer.

Arguments: the rank, the file of keys, the file for the answer, and both sides' ports. It prints the
seconds, the processor seconds and the bytes received, of the intersection alone.
"""

import contextlib
import os
import socket
import struct
import sys
import time

from spu import link, psi

# Of `tcpi_bytes_received`, in Linux's `struct tcp_info`.
RECEIVED_OFFSET = 128


def processor_seconds() -> float:
    """With that of child processes, since it sorts by running `sort`."""
    return sum(os.times()[:4])


def received_bytes() -> int:
    """On all of this process's TCP connections."""
    total = 0
    for name in os.listdir("/proc/self/fd"):
        with (
            contextlib.suppress(OSError),
            socket.fromfd(int(name), socket.AF_INET, socket.SOCK_STREAM) as connection,
        ):
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, RECEIVED_OFFSET + 8)
            total += struct.unpack_from("Q", info, RECEIVED_OFFSET)[0]
    return total


def main() -> None:
    rank, (keys, answer), ports = int(sys.argv[1]), sys.argv[2:4], sys.argv[4:]
    parties = link.Desc()
    parties.recv_timeout_ms = 10 * 60 * 1000
    for number, port in enumerate(ports):
        parties.add_party(f"party{number}", f"127.0.0.1:{port}")
    context = link.create_brpc(parties, rank)
    # To spare it work, it is told that no key repeats and that the answer may be in any order.
    config = psi.PsiExecuteConfig(
        protocol_conf=psi.PsiProtocolConfig(psi.PsiProtocol.PROTOCOL_RR22, receiver_rank=0),
        input_params=psi.InputParams(path=keys, selected_keys=["email"], keys_unique=True),
        output_params=psi.OutputParams(path=answer, disable_alignment=True),
    )
    context.barrier()
    started, used = time.perf_counter(), processor_seconds()
    psi.psi_execute(config, context)
    figures = time.perf_counter() - started, processor_seconds() - used, received_bytes()
    context.barrier()
    context.stop_link()
    print("figures:", *figures, flush=True)


if __name__ == "__main__":
    main()
