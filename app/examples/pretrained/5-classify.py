# Classify a photo
#
# Drop a photo onto the page, and ResNet-50 (a download of 103 MB)
# names what it shows, out of ImageNet's 1,000 classes.
import os
import re
import sys

import torch
from brazier import playground as play
from torchvision import transforms
from transformers import AutoModelForImageClassification

PHOTOS = r"(?i)\.(jpe?g|png|webp|avif|gif|bmp)$"
files = sorted(name for name in os.listdir() if re.search(PHOTOS, name))
if not files:
    print("Drop a photo onto this page, and run again.")
    sys.exit()

crop = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)])
# By the mean and the spread of the photos that it was trained on.
normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])

name = "microsoft/resnet-50"
print(f"Loading {name}: 103 MB, once")
model = AutoModelForImageClassification.from_pretrained(
    name, device_map=play.current_device()
)
for file in files:
    photo = crop(play.read_image(file))
    with torch.no_grad():
        logits = model(normalize(photo)[None].to(model.device)).logits
    chances, classes = logits[0].softmax(0).topk(5)
    play.image(file, photo)
    print(f"\n{file}")
    for chance, number in zip(chances.tolist(), classes.tolist()):
        print(f"{chance:6.1%}", model.config.id2label[number])
