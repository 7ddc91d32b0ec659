"""The program under the profiler: it inflates a batch of images, and checks each."""

import argparse
import zlib


def decoder_create(batch: int) -> list[bytes]:
    return [zlib.compress(bytes([shade % 256]) * 65536) for shade in range(batch)]


def decoder_decode(image: bytes) -> bytes:
    return zlib.decompress(image)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("-b", "--batch", type=int, default=1)
    images = decoder_create(parser.parse_args().batch)
    for shade, image in enumerate(images):
        assert set(decoder_decode(image)) == {shade % 256}
    print(f"decoded {len(images)} images")


if __name__ == "__main__":
    main()
