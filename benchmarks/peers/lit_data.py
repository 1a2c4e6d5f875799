"""LitData. `write SOURCE FOLDER` stores resized JPEGs; `read URI CACHE` prints images a second for one epoch.

It decodes with the same library as prep, and reads from S3 only over HTTPS.
"""

import io
import os
import sys
import time

import litdata
import simplejpeg
import torch
from litdata.streaming import Cache
from source import resized, samples


def decoded(item: dict) -> tuple[torch.Tensor, int]:
    return torch.from_numpy(simplejpeg.decode_jpeg(item["image"])), item["label"]


if __name__ == "__main__":
    action, source, folder = sys.argv[1:]
    if action == "write":
        cache = Cache(folder, chunk_bytes="64MB")
        for i, (path, label) in enumerate(samples(source)):
            resized(path).save(data := io.BytesIO(), "JPEG", quality=90)
            cache[i] = {"image": data.getvalue(), "label": label}
        cache.done()
        cache.merge()
    else:
        start = time.perf_counter()
        options = {"endpoint_url": os.environ["AWS_ENDPOINT_URL"]}
        data = litdata.StreamingDataset(
            source, cache_dir=folder, shuffle=True, storage_options=options, transform=decoded
        )
        count = sum(
            len(labels)
            for _, labels in litdata.StreamingDataLoader(
                data, batch_size=256, num_workers=os.cpu_count(), multiprocessing_context="fork"
            )
        )
        print(count / (time.perf_counter() - start))
