import time

import torch
from transformers import AutoModelForCausalLM, DynamicCache, LlamaConfig

config = LlamaConfig(
    vocab_size=8000,
    hidden_size=2048,
    intermediate_size=2048,
    num_hidden_layers=8,
    num_attention_heads=16,
    max_position_embeddings=131_072,
    attn_implementation="eager",
)


class Conversation:
    def __init__(self, model):
        self.model = model
        self.past = DynamicCache(config=config)

    @torch.no_grad()
    def say(self, tokens):
        output = self.model(input_ids=tokens, past_key_values=self.past, use_cache=True)
        return output.logits[:, -1].argmax(-1)


with torch.device("cuda"):
    llm = AutoModelForCausalLM.from_config(config).eval()
panel = Conversation(llm)
for turn in range(2000):
    panel.say(torch.randint(8000, (64, 32), device="cuda"))
    if turn % 10 == 0:
        print("turn", turn, flush=True)
    time.sleep(0.08)
