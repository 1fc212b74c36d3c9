"""Makes GGUF files with llama.cpp's tools, and measures them. Usage: python gguf_in_llama_cpp.py MODEL TEXT FOLDER TYPE..."""

import json
import os
import re
import subprocess
import sys
import zlib

import gguf
import numpy as np
import transformers

CONTEXT, CHUNKS = 256, 4


def run(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        sys.exit(done.stderr[-2000:])
    return done.stdout + done.stderr


def checksums(path: str) -> dict[str, object]:
    """Of each dequantized tensor's rows, sorted, since the file has the rows of some in another order. -0 counts as 0."""
    tensors = gguf.GGUFReader(path).tensors
    sums = []
    for tensor in tensors:
        rows = np.atleast_2d(gguf.dequantize(tensor.data, tensor.tensor_type)) + np.float32(0)
        sums.append(zlib.crc32(np.array(sorted(zlib.crc32(row.tobytes()) for row in rows), np.uint32).tobytes()))
    return {"checksums": sorted(sums), "types": sorted({tensor.tensor_type.name for tensor in tensors})}


def main(name: str, text: str, folder: str, *kinds: str) -> object:
    # Saved anew, since the converter knows no place for the masks in GPT-2's own file.
    source = f"{folder}/{name}"
    for loader in (transformers.AutoModelForCausalLM, transformers.AutoTokenizer):
        loader.from_pretrained(name).save_pretrained(source)
    whole = f"{folder}/whole.gguf"
    run(sys.executable, f"{os.environ['LLAMA_CPP']}/convert_hf_to_gguf.py", source, "--outtype", "f32", "--outfile", whole)
    files = []
    for kind in kinds:
        path = f"{folder}/{kind}.gguf"
        run("llama-quantize", whole, path, kind)
        sizes = ["-c", str(CONTEXT), "-b", str(CONTEXT), "--chunks", str(CHUNKS), "--threads", "1"]
        found = re.findall(r"PPL = ([\d.]+)", run("llama-perplexity", "-m", path, "-f", text, *sizes))
        files.append({"kind": kind, "path": path, "perplexity": float(found[-1]), **checksums(path)})
    return {"context": CONTEXT, "chunks": CHUNKS, "files": files}


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    print(json.dumps(main(*sys.argv[1:])))
