"""Stands in for Docker's DNS on a host of tests/hosts.py: any name has the addresses that it is given."""

import socket
import struct
import sys

_ANSWER, _QUESTION_AT, _IPV4, _INTERNET, _TTL_S = 0x8180, 12, 1, 1, 600


def answer(query, addresses):
    end = query.index(0, _QUESTION_AT) + 5
    kind = int.from_bytes(query[end - 4 : end - 2])
    record = struct.pack("!HHHIH", 0xC000 | _QUESTION_AT, _IPV4, _INTERNET, _TTL_S, 4)
    records = [record + socket.inet_aton(address) for address in addresses if kind == _IPV4]
    header = query[:2] + struct.pack("!5H", _ANSWER, 1, len(records), 0, 0)
    return b"".join([header, query[_QUESTION_AT:end], *records])


if __name__ == "__main__":
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.11", 53))
        while True:
            query, client = server.recvfrom(512)
            server.sendto(answer(query, sys.argv[1:]), client)
