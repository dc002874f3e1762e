"""Classifies many images on a process pool, or with `--ray` on Ray Data.

A loaded model pickles as its file's bytes and its options, and compiles for the processor where it lands.
"""

import argparse
import os
import site
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from PIL import Image

import nnapy
from nnapy.cache import DiskCache

HERE = Path(__file__).parent
WORKERS = 2


def noisy_digits(count):
    pixels = np.asarray(Image.open(HERE / "digit.png").resize((8, 8)))[..., None]
    noise = np.random.default_rng(0).normal(0, 90, (count, 8, 8, 1))
    return (np.clip(pixels + noise, 0, 255) - 128).astype(np.int8)


class Classify:
    """Each worker has one, so the model is unpickled once and not for every batch."""

    def __init__(self, net):
        self.net = net

    def __call__(self, batch):
        return {"id": batch["id"], "digit": np.array([self.net(x[None]).argmax() for x in batch["image"]])}


def start_worker(net):
    global classify
    classify = Classify(net)


def classify_in_worker(batch):
    return classify(batch)


def on_process_pool(net, images):
    batches = [{"id": ids, "image": images[ids]} for ids in np.array_split(np.arange(len(images)), 8)]
    with ProcessPoolExecutor(WORKERS, get_context("spawn"), start_worker, (net,)) as pool:
        return np.concatenate([result["digit"] for result in pool.map(classify_in_worker, batches)])


def on_ray(net, images):
    with local_ray() as ray:
        rows = ray.data.from_items([{"id": k, "image": image} for k, image in enumerate(images)])
        actors = ray.data.ActorPoolStrategy(size=WORKERS)
        results = rows.map_batches(Classify, fn_constructor_args=(net,), batch_size=32, compute=actors)
        return np.array([row["digit"] for row in sorted(results.take_all(), key=lambda row: row["id"])])


@contextmanager
def local_ray():
    """Ray on loopback, contacting nothing. On a real cluster, `ray.init()` is all that is needed."""
    with tempfile.TemporaryDirectory() as home:
        # Unless this file is in the home folder, Ray asks cloud metadata servers where it is running,
        # even with usage reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            NNAPY_CACHE_DIR=str(DiskCache().folder),
            PYTHONUSERBASE=site.getuserbase(),
            HOME=home,
            RAY_USAGE_STATS_ENABLED="0",
            # Despite its name, this is what keeps Ray on loopback on Linux too.
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        )
        import ray

        resources = {"num_cpus": WORKERS + 1, "object_store_memory": 100 << 20}
        with ray.init("local", include_dashboard=False, _temp_dir=home, **resources):
            yield ray


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ray", action="store_true")
    spread = on_ray if parser.parse_args().ray else on_process_pool

    net, images = nnapy.load(HERE / "digits.tflite"), noisy_digits(256)
    digits = spread(net, images)
    serial = Classify(net)({"id": np.arange(len(images)), "image": images})["digit"]
    print(f"{np.sum(digits == serial)} of {len(images)} results equal those of one process")
    print("Images of each digit:", np.bincount(digits, minlength=10))


if __name__ == "__main__":
    main()
