import torch
from transformers import RobertaConfig, RobertaModel

config = RobertaConfig(
    hidden_size=1024,
    intermediate_size=4096,
    num_hidden_layers=24,
    num_attention_heads=16,
    max_position_embeddings=514,
    attn_implementation="eager",
)


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = RobertaModel(config)
        self.acts = torch.nn.Linear(config.hidden_size, 43)

    def forward(self, ids):
        encoded = self.encoder(input_ids=ids).pooler_output
        return self.acts(encoded)


def train(batch_size=64):
    with torch.device("cuda"):
        tagger = Tagger()
    optimizer = torch.optim.AdamW(tagger.parameters(), lr=1e-5)
    for _ in range(500):
        ids = torch.randint(5, 1000, (batch_size, 256), device="cuda")
        labels = torch.randint(43, (batch_size,), device="cuda")
        torch.nn.functional.cross_entropy(tagger(ids), labels).backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    train()
