# Chat
#
# Talk to SmolLM2-135M-Instruct (a download of 271 MB), or to a GGUF
# file that you drop onto the page.
import time
from glob import glob

from brazier import playground as play
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DynamicCache,
    TextStreamer,
)

gguf_file = min(glob("*.gguf"), default=None)
source = "." if gguf_file else "HuggingFaceTB/SmolLM2-135M-Instruct"
print("Loading", gguf_file or f"{source}: 271 MB, once")

tokenizer = AutoTokenizer.from_pretrained(source, gguf_file=gguf_file)
model = AutoModelForCausalLM.from_pretrained(
    source, gguf_file=gguf_file, device_map="auto", quantization="int8"
)
print("Ready. An empty line ends the chat.")

messages: list[dict[str, str]] = []
# With the cache, a turn reads only what is new in the conversation.
cache = DynamicCache()

while line := input("You: "):
    messages.append({"role": "user", "content": line})
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    ).to(model.device)
    started = time.perf_counter()
    tokens = model.generate(
        **prompt,
        max_new_tokens=play.by_size(tiny=8, small=200, large=500),
        # Add do_sample=True for another answer each time.
        repetition_penalty=1.1,
        past_key_values=cache,
        streamer=TextStreamer(
            tokenizer, skip_prompt=True, skip_special_tokens=True
        ),
    )
    new = tokens[0, prompt.input_ids.size(1) :]
    rate = len(new) / (time.perf_counter() - started)
    print(f"[{len(new)} tokens, {rate:.1f} a second]\n")
    content = tokenizer.decode(new, skip_special_tokens=True)
    messages.append({"role": "assistant", "content": content})
