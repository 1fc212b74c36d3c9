/** The UNet of Stable Diffusion 1 and 2: it predicts the noise in a latent image, given the time step and a text's embedding. */
import { nn, type Tensor } from "../../index.ts";
import * as torch from "../../index.ts";
import * as modeling from "../modeling.ts";

const F = nn.functional;

/** One for all the levels, or one for each. */
type PerLevel = number | number[];

const DEFAULTS = {
  _class_name: "UNet2DConditionModel",
  in_channels: 4,
  out_channels: 4,
  center_input_sample: false,
  flip_sin_to_cos: true,
  freq_shift: 0,
  down_block_types: ["CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"],
  up_block_types: ["UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"],
  block_out_channels: [320, 640, 1280, 1280],
  layers_per_block: 2 as PerLevel,
  transformer_layers_per_block: 1 as PerLevel,
  /** Despite its name, the number of heads. */
  attention_head_dim: 8 as PerLevel,
  cross_attention_dim: 1280 as PerLevel,
  downsample_padding: 1,
  mid_block_scale_factor: 1,
  dropout: 0,
  act_fn: "silu",
  norm_num_groups: 32,
  norm_eps: 1e-5,
  use_linear_projection: false,
  time_embedding_dim: null as number | null,
  conv_in_kernel: 3,
  conv_out_kernel: 3,
};
export type UNet2DConditionConfig = typeof DEFAULTS;
type Config = UNet2DConditionConfig;

const UNSET = `addition_embed_type class_embed_type num_class_embeds encoder_hid_dim encoder_hid_dim_type num_attention_heads
  reverse_transformer_layers_per_block time_cond_proj_dim time_embedding_act_fn timestep_post_act`;
const SUPPORTED = {
  ...Object.fromEntries(UNSET.split(/\s+/).map((name) => [name, [null]])),
  _class_name: ["UNet2DConditionModel"],
  mid_block_type: ["UNetMidBlock2DCrossAttn"],
  attention_type: ["default"],
  time_embedding_type: ["positional"],
  resnet_time_scale_shift: ["default"],
  dual_cross_attention: [false],
  only_cross_attention: [false],
};

const at = (setting: PerLevel, level: number): number => (typeof setting === "number" ? setting : setting[level]);
const timeWidth = (config: Config): number => config.time_embedding_dim ?? 4 * config.block_out_channels[0];

export class ResnetBlock2D extends nn.Module {
  norm1: nn.GroupNorm;
  conv1: nn.Conv2d;
  time_emb_proj: nn.Linear;
  norm2: nn.GroupNorm;
  dropout: nn.Dropout;
  conv2: nn.Conv2d;
  conv_shortcut: nn.Conv2d | null;
  act: modeling.Activation;
  divisor: number;

  constructor(config: Config, from: number, to: number, divisor = 1) {
    super();
    this.norm1 = new nn.GroupNorm(config.norm_num_groups, from, config.norm_eps);
    this.conv1 = new nn.Conv2d(from, to, 3, { padding: 1 });
    this.time_emb_proj = new nn.Linear(timeWidth(config), to);
    this.norm2 = new nn.GroupNorm(config.norm_num_groups, to, config.norm_eps);
    this.dropout = new nn.Dropout(config.dropout);
    this.conv2 = new nn.Conv2d(to, to, 3, { padding: 1 });
    this.conv_shortcut = from === to ? null : new nn.Conv2d(from, to, 1);
    this.act = modeling.get_activation(config, "act_fn");
    this.divisor = divisor;
  }

  override forward(x: Tensor, time: Tensor): Tensor {
    let h = this.conv1(this.act(this.norm1(x))).add(this.time_emb_proj(this.act(time)).get("...", null, null));
    h = this.conv2(this.dropout(this.act(this.norm2(h)))).add(this.conv_shortcut ? this.conv_shortcut(x) : x);
    return this.divisor === 1 ? h : h.div(this.divisor);
  }
}

export class Attention extends nn.Module {
  to_q: nn.Linear;
  to_k: nn.Linear;
  to_v: nn.Linear;
  to_out: nn.Sequential;
  heads: number;

  constructor(width: number, sourceWidth: number, heads: number) {
    super();
    modeling.head_width(width, heads);
    this.to_q = new nn.Linear(width, width, { bias: false });
    this.to_k = new nn.Linear(sourceWidth, width, { bias: false });
    this.to_v = new nn.Linear(sourceWidth, width, { bias: false });
    this.to_out = new nn.Sequential(new nn.Linear(width, width));
    this.heads = heads;
  }

  override forward(x: Tensor, source = x): Tensor {
    const [q, k, v] = [this.to_q(x), this.to_k(source), this.to_v(source)].map((y) =>
      modeling.split_heads(y, this.heads),
    );
    return this.to_out(modeling.attend(this, q, () => [k, v]));
  }
}

export class GEGLU extends nn.Module {
  proj: nn.Linear;

  constructor(from: number, to: number) {
    super();
    this.proj = new nn.Linear(from, 2 * to);
  }

  override forward(x: Tensor): Tensor {
    const [value, gate] = this.proj(x).chunk(2, -1);
    return value.mul(F.gelu(gate));
  }
}

export class BasicTransformerBlock extends nn.Module {
  norm1: nn.LayerNorm;
  attn1: Attention;
  norm2: nn.LayerNorm;
  attn2: Attention;
  norm3: nn.LayerNorm;
  ff: nn.Module & { net: nn.Sequential };

  constructor(width: number, textWidth: number, heads: number) {
    super();
    this.norm1 = new nn.LayerNorm(width);
    this.attn1 = new Attention(width, width, heads);
    this.norm2 = new nn.LayerNorm(width);
    this.attn2 = new Attention(width, textWidth, heads);
    this.norm3 = new nn.LayerNorm(width);
    this.ff = new nn.ModuleDict({
      net: new nn.Sequential(new GEGLU(width, 4 * width), new nn.Identity(), new nn.Linear(4 * width, width)),
    });
  }

  override forward(x: Tensor, text: Tensor): Tensor {
    x = x.add(this.attn1(this.norm1(x)));
    x = x.add(this.attn2(this.norm2(x), text));
    return x.add(this.ff.net(this.norm3(x)));
  }
}

/** Treats the pixels of a map as tokens. */
export class Transformer2DModel extends nn.Module {
  norm: nn.GroupNorm;
  proj_in: nn.Linear | nn.Conv2d;
  transformer_blocks: nn.ModuleList<BasicTransformerBlock>;
  proj_out: nn.Linear | nn.Conv2d;

  constructor(config: Config, level: number) {
    super();
    const width = config.block_out_channels[level];
    const projection = (): nn.Linear | nn.Conv2d =>
      config.use_linear_projection ? new nn.Linear(width, width) : new nn.Conv2d(width, width, 1);
    const block = (): BasicTransformerBlock =>
      new BasicTransformerBlock(width, at(config.cross_attention_dim, level), at(config.attention_head_dim, level));
    this.norm = new nn.GroupNorm(config.norm_num_groups, width, 1e-6);
    this.proj_in = projection();
    this.transformer_blocks = modeling.repeat_layers(at(config.transformer_layers_per_block, level), block);
    this.proj_out = projection();
  }

  override forward(map: Tensor, text: Tensor): Tensor {
    const project = (layer: nn.Linear | nn.Conv2d, x: Tensor): Tensor =>
      layer instanceof nn.Linear ? layer(x.movedim(1, -1)).movedim(-1, 1) : layer(x);
    let x = project(this.proj_in, this.norm(map)).flatten(2).transpose(1, 2);
    for (const block of this.transformer_blocks) x = block(x, text);
    return map.add(project(this.proj_out, x.transpose(1, 2).reshape(map.shape)));
  }
}

type Resamplers = nn.ModuleList<nn.Module & { conv: nn.Conv2d }>;
const resamplers = (conv: nn.Conv2d): Resamplers => new nn.ModuleList([new nn.ModuleDict({ conv })]);

/** The layers of one level: a residual block for each of the `inputs` widths, the first `attentions` with attention after. */
export class UNetBlock extends nn.Module {
  attentions: nn.ModuleList<Transformer2DModel>;
  resnets: nn.ModuleList<ResnetBlock2D>;
  downsamplers: Resamplers | null = null;
  upsamplers: Resamplers | null = null;

  constructor(config: Config, level: number, inputs: number[], attentions: number, divisor = 1) {
    super();
    this.attentions = modeling.repeat_layers(attentions, () => new Transformer2DModel(config, level));
    this.resnets = new nn.ModuleList(
      inputs.map((from) => new ResnetBlock2D(config, from, config.block_out_channels[level], divisor)),
    );
  }

  /** Going down, each result is pushed on `skips`. Going up, each layer also takes one off. */
  override forward(x: Tensor, time: Tensor, text: Tensor, skips: Tensor[], way?: "down" | "up"): Tensor {
    for (const [depth, resnet] of [...this.resnets].entries()) {
      x = modeling.temporaries(() => {
        const h = resnet(way === "up" ? torch.cat([x, ...skips.splice(-1)], 1) : x, time);
        return depth < this.attentions.length ? this.attentions[depth](h, text) : h;
      });
      if (way === "down") skips.push(x);
    }
    for (const { conv } of this.downsamplers ?? [])
      skips.push((x = conv([conv.padding].flat()[0] === 0 ? F.pad(x, [0, 1, 0, 1]) : x)));
    for (const { conv } of this.upsamplers ?? [])
      x = conv(F.interpolate(x, { size: skips[skips.length - 1].shape.slice(2) }));
    return x;
  }
}

const INPUTS = ["sample", "timestep", "encoder_hidden_states"] as const;

export class UNet2DConditionModel extends modeling.PreTrainedModel<Config> {
  conv_in: nn.Conv2d;
  time_embedding: nn.Module & { linear_1: nn.Linear; linear_2: nn.Linear };
  down_blocks = new nn.ModuleList<UNetBlock>();
  up_blocks = new nn.ModuleList<UNetBlock>();
  mid_block: UNetBlock;
  conv_norm_out: nn.GroupNorm;
  conv_out: nn.Conv2d;
  act = modeling.get_activation(this.config, "act_fn");

  constructor(given: modeling.ConfigOf<Config> = {}) {
    super(given, DEFAULTS, SUPPORTED);
    const { config } = this;
    const { block_out_channels: widths, conv_in_kernel, conv_out_kernel } = config;
    const last = widths.length - 1;
    const attentionsOf = (
      setting: "down_block_types" | "up_block_types",
      index: number,
      plain: string,
      layers: number,
    ): number => {
      modeling.check_setting(`${setting}.length`, config[setting].length, [widths.length]);
      modeling.check_setting(setting, config[setting][index], [plain, `CrossAttn${plain}`]);
      return config[setting][index] === plain ? 0 : layers;
    };
    this.conv_in = new nn.Conv2d(config.in_channels, widths[0], conv_in_kernel, { padding: (conv_in_kernel - 1) >> 1 });
    this.time_embedding = new nn.ModuleDict({
      linear_1: new nn.Linear(widths[0], timeWidth(config)),
      linear_2: new nn.Linear(timeWidth(config), timeWidth(config)),
    });
    for (const [level, width] of widths.entries()) {
      const [layers, above, below] = [
        at(config.layers_per_block, level),
        widths[level - 1] ?? width,
        widths[level + 1] ?? width,
      ];
      const inputs = Array.from({ length: layers }, (_, depth) => (depth ? width : above));
      const down = new UNetBlock(config, level, inputs, attentionsOf("down_block_types", level, "DownBlock2D", layers));
      if (level < last) down.downsamplers = resamplers(new nn.Conv2d(width, width, 3, 2, config.downsample_padding));
      this.down_blocks.append(down);
      // On the way up, each layer also takes what one layer on the way down took or gave.
      const joined = Array.from(
        { length: layers + 1 },
        (_, depth) => (depth ? width : below) + (depth < layers ? width : above),
      );
      const up = new UNetBlock(
        config,
        level,
        joined,
        attentionsOf("up_block_types", last - level, "UpBlock2D", layers + 1),
      );
      if (level > 0) up.upsamplers = resamplers(new nn.Conv2d(width, width, 3, { padding: 1 }));
      this.up_blocks.insert(0, up);
    }
    this.mid_block = new UNetBlock(config, last, [widths[last], widths[last]], 1, config.mid_block_scale_factor);
    this.conv_norm_out = new nn.GroupNorm(config.norm_num_groups, widths[0], config.norm_eps);
    this.conv_out = new nn.Conv2d(widths[0], config.out_channels, conv_out_kernel, {
      padding: (conv_out_kernel - 1) >> 1,
    });
  }

  embedTime(timestep: Tensor | number, { device, dtype }: Tensor): Tensor {
    const { block_out_channels, freq_shift, flip_sin_to_cos } = this.config;
    const half = block_out_channels[0] >> 1;
    const rates = torch
      .arange(half, { device })
      .mul(-Math.log(10000) / (half - freq_shift))
      .exp();
    const angles = rates
      .unsqueeze(0)
      .mul(typeof timestep === "number" ? timestep : timestep.to(device).float().reshape(-1, 1));
    const waves = torch.cat(flip_sin_to_cos ? [angles.cos(), angles.sin()] : [angles.sin(), angles.cos()], 1);
    const { linear_1, linear_2 } = this.time_embedding;
    return linear_2(this.act(linear_1(F.pad(waves, [0, block_out_channels[0] % 2]).to(dtype))));
  }

  override forward(...args: modeling.ForwardArguments<typeof INPUTS>): { sample: Tensor } {
    const { need } = modeling.bind_inputs(this, INPUTS, args);
    const [sample, text] = [need("sample"), need("encoder_hidden_states")];
    const time = this.embedTime(need("timestep"), sample);
    let x = this.conv_in(this.config.center_input_sample ? sample.mul(2).sub(1) : sample);
    const skips = [x];
    for (const block of this.down_blocks) x = block(x, time, text, skips, "down");
    x = this.mid_block(x, time, text, skips);
    for (const block of this.up_blocks) x = block(x, time, text, skips, "up");
    return { sample: this.conv_out(this.act(this.conv_norm_out(x))) };
  }
}
