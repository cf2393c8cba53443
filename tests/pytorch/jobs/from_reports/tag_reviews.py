import torch
from torch import nn


def predict(classifier, batches):
    classifier.eval()
    probabilities = torch.empty(0, 5)
    for tokens in batches:
        scores = classifier(tokens.cuda()).mean(1).softmax(-1)
        probabilities = torch.cat([probabilities, scores.cpu()])
    return probabilities


classifier = nn.Sequential(nn.Embedding(30_000, 512), nn.Linear(512, 2048), nn.Tanh(), nn.Linear(2048, 5)).cuda()
reviews = torch.randint(30_000, (40_000, 128))
print(predict(classifier, reviews.split(32)).argmax(1).bincount())
