/** ResNet, with basic blocks (18, 34) or bottlenecks (50 and up). */
import { nn, type Tensor } from "../../index.ts";
import * as modeling from "../modeling.ts";

const DEFAULTS = {
  model_type: "resnet",
  num_channels: 3,
  embedding_size: 64,
  hidden_sizes: [256, 512, 1024, 2048],
  depths: [3, 4, 6, 3],
  layer_type: "bottleneck",
  hidden_act: "relu",
  downsample_in_first_stage: false,
  downsample_in_bottleneck: false,
  num_labels: null as number | null,
  id2label: null as Record<string, string> | null,
  problem_type: null as string | null,
};
export type ResNetConfig = typeof DEFAULTS;

export class ResNetConvLayer extends nn.Module {
  convolution: nn.Conv2d;
  normalization: nn.BatchNorm2d;
  activation: modeling.Activation | null;

  constructor(from: number, to: number, kernel: number, stride: number, activation: modeling.Activation | null) {
    super();
    this.convolution = new nn.Conv2d(from, to, kernel, { stride, padding: kernel >> 1, bias: false });
    this.normalization = new nn.BatchNorm2d(to);
    this.activation = activation;
    nn.init.kaiming_normal_(this.convolution.weight, { mode: "fan_out", nonlinearity: "relu" });
  }

  override forward(x: Tensor): Tensor {
    x = this.normalization(this.convolution(x));
    return this.activation ? this.activation(x) : x;
  }
}

export class ResNetLayer extends nn.Module {
  shortcut: ResNetConvLayer | null;
  layer: nn.Sequential;
  activation: modeling.Activation;

  constructor(config: ResNetConfig, from: number, to: number, stride: number) {
    super();
    this.activation = modeling.get_activation(config, "hidden_act");
    const [narrow, early] = [to >> 2, config.downsample_in_bottleneck];
    this.shortcut = from !== to || stride !== 1 ? new ResNetConvLayer(from, to, 1, stride, null) : null;
    // As in transformers, the activations inside a block are ReLUs whatever the config says.
    const { relu } = nn.functional;
    this.layer =
      config.layer_type === "basic"
        ? new nn.Sequential(new ResNetConvLayer(from, to, 3, stride, relu), new ResNetConvLayer(to, to, 3, 1, null))
        : new nn.Sequential(
            new ResNetConvLayer(from, narrow, 1, early ? stride : 1, relu),
            new ResNetConvLayer(narrow, narrow, 3, early ? 1 : stride, relu),
            new ResNetConvLayer(narrow, to, 1, 1, null),
          );
  }

  override forward(x: Tensor): Tensor {
    return this.activation(this.layer(x).add(this.shortcut ? this.shortcut(x) : x));
  }
}

const SUPPORTED = { model_type: ["resnet"], layer_type: ["basic", "bottleneck"] };
const BARE_INPUTS = ["pixel_values", "output_hidden_states"] as const;

export class ResNetModel extends modeling.PreTrainedModel<ResNetConfig> {
  static override readonly published_keys = { renamed: [[/^resnet\./, ""]], ignored: /^classifier\./ } as const;
  embedder: nn.Sequential;
  encoder: nn.Module & { stages: nn.ModuleList<nn.Module & { layers: nn.ModuleList<ResNetLayer> }> };

  constructor(given: modeling.ConfigOf<ResNetConfig> = {}) {
    super(given, DEFAULTS, SUPPORTED);
    const { config } = this;
    const widths = [config.embedding_size, ...config.hidden_sizes];
    modeling.check_setting("depths.length", config.depths.length, [config.hidden_sizes.length]);
    this.embedder = new nn.Sequential({
      embedder: new ResNetConvLayer(
        config.num_channels,
        widths[0],
        7,
        2,
        modeling.get_activation(config, "hidden_act"),
      ),
      pooler: new nn.MaxPool2d(3, { stride: 2, padding: 1 }),
    });
    const stages = modeling.repeat_layers(config.depths.length, (stage) => {
      const [from, to, stride] = [
        widths[stage],
        widths[stage + 1],
        stage > 0 || config.downsample_in_first_stage ? 2 : 1,
      ];
      const make = (depth: number): ResNetLayer => new ResNetLayer(config, depth ? to : from, to, depth ? 1 : stride);
      return new nn.ModuleDict({ layers: modeling.repeat_layers(config.depths[stage], make) });
    });
    this.encoder = new nn.ModuleDict({ stages });
  }

  override forward(...args: modeling.ForwardArguments<typeof BARE_INPUTS>): modeling.BaseModelOutput {
    const { need, output_hidden_states } = modeling.bind_inputs(this, BARE_INPUTS, args);
    let x = this.embedder(need("pixel_values"));
    const hidden_states = [x];
    for (const { layers } of this.encoder.stages)
      hidden_states.push((x = new modeling.Collector().run(this, layers, x)));
    const isAsked = output_hidden_states ?? this.config.output_hidden_states;
    return { last_hidden_state: x, pooler_output: x.mean([2, 3], true), ...(isAsked ? { hidden_states } : {}) };
  }
}

const INPUTS = ["pixel_values", "labels", "output_hidden_states"] as const;

export class ResNetForImageClassification extends modeling.PreTrainedModel<ResNetConfig> {
  static override readonly published_keys = { base: "resnet" };
  resnet = new ResNetModel(this.config);
  classifier = new nn.Sequential(
    new nn.Flatten(),
    new nn.Linear(this.config.hidden_sizes[this.config.hidden_sizes.length - 1], modeling.count_labels(this.config)),
  );

  constructor(config: modeling.ConfigOf<ResNetConfig> = {}) {
    super(config, DEFAULTS, SUPPORTED);
  }

  override forward(...args: modeling.ForwardArguments<typeof INPUTS>): modeling.ModelOutput {
    const { need: _, labels, ...inputs } = modeling.bind_inputs(this, INPUTS, args);
    const { pooler_output, hidden_states } = this.resnet(inputs);
    const logits = this.classifier(pooler_output as Tensor);
    const loss = labels && modeling.classification_loss(logits, labels, this.config);
    return { logits, loss, ...(hidden_states && { hidden_states }) };
  }
}
