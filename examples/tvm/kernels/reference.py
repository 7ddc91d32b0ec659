"""Writes the inputs for one shape and dtype, and what numpy makes of them."""

import argparse
import os

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--m", type=int, required=True)
parser.add_argument("--n", type=int, required=True)
parser.add_argument("--dtype", required=True)
args = parser.parse_args()

random = np.random.default_rng(0)
a = random.uniform(0, 4, (args.m, args.n)).astype(args.dtype)
b = random.uniform(0, 4, (args.n, args.m)).astype(args.dtype)
softmax = np.exp(a) / np.exp(a).sum(axis=1, keepdims=True)
np.savez(os.path.join(os.environ["RULEGEN_FIXTURE_OUT"], "data.npz"), a=a, b=b, matmul=a @ b, softmax=softmax)
