// Pictures and files
//
// Find the edges in an image with a convolution, show images and heat
// maps, and save tensors into the project. Drop a photo onto the page.
import * as torch from "brazier";
import * as play from "brazier/playground";

const F = torch.nn.functional;
const side = play.bySize({ tiny: 16, small: 192, large: 384 });

// Rings, for when there is no photo.
function rings(): torch.Tensor {
  const axis = torch.linspace(-1, 1, side).square();
  const radius = axis.view(-1, 1).add(axis).sqrt();
  const frequencies = torch.tensor([9, 13, 17]).view(3, 1, 1);
  return radius.mul(frequencies).sin().gt(0).to(torch.float32);
}

// readText, readTensors and readAudio work the same way, and all of
// them take a URL too.
const photo = play
  .listFiles()
  .find((name) => /\.(png|jpe?g|webp)$/i.test(name));
const image = photo
  ? await play.readImage(photo, { size: [side, side] })
  : rings();
play.image("Input", image);

// Sobel's filter and its transpose measure the slope along each axis.
const sobel = torch.tensor([1, 2, 1]).outer(torch.tensor([-1, 0, 1]));
const filters = torch.stack([sobel, sobel.t()]).unsqueeze(1);
const slopes = F.conv2d(image.mean(0).view(1, 1, side, side), filters);
const edges = slopes.square().sum([0, 1]).sqrt();
play.heatmap("Edges", edges);

// It outlasts the run, and the Files panel offers it for download.
await play.saveFile("edges.safetensors", { edges });
console.log("The project now has", play.listFiles());
