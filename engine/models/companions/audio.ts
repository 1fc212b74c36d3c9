/** After torchaudio, and Whisper's front end. Waveforms are [..., samples]. */
import { check } from "../../core/errors.ts";
import { bindCall, type Call, defineSignature } from "../../core/signature.ts";
import * as torch from "../../index.ts";
import type { Tensor } from "../../index.ts";
import { check_setting } from "../config.ts";

/** Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic beyond. */
const SLANEY_STEP = Math.log(6.4) / 27;
const SCALES = {
  htk: {
    toMel: (hertz: number): number => 2595 * Math.log10(1 + hertz / 700),
    toHertz: (mel: number): number => 700 * (10 ** (mel / 2595) - 1),
  },
  slaney: {
    toMel: (hertz: number): number => (hertz < 1000 ? 0.015 * hertz : 15 + Math.log(hertz / 1000) / SLANEY_STEP),
    toHertz: (mel: number): number => (mel < 15 ? mel / 0.015 : 1000 * Math.exp(SLANEY_STEP * (mel - 15))),
  },
};
type MelScale = keyof typeof SCALES;

const filterBank = defineSignature(
  (
    n_freqs: number,
    f_min: number,
    f_max: number,
    n_mels: number,
    sample_rate: number,
    norm: "slaney" | null = null,
    mel_scale: MelScale = "htk",
  ) => ({ n_freqs, f_min, f_max, n_mels, sample_rate, norm, mel_scale }),
);

/** [n_freqs, n_mels] triangular filters, evenly spaced in mels. `norm: "slaney"` gives each the same area. */
export function melscale_fbanks(...args: Call<typeof filterBank>): Tensor {
  const { n_freqs, f_min, f_max, n_mels, sample_rate, norm, mel_scale } = bindCall("melscale_fbanks", filterBank, args);
  check_setting("mel_scale", mel_scale, Object.keys(SCALES));
  check_setting("norm", norm, [null, "slaney"]);
  check(
    f_min < f_max && n_mels > 0 && n_freqs > 1,
    "melscale_fbanks needs f_min below f_max, two frequencies and one mel",
  );
  const { toMel, toHertz } = SCALES[mel_scale];
  const edges = Array.from({ length: n_mels + 2 }, (_, index) =>
    toHertz(toMel(f_min) + (index * (toMel(f_max) - toMel(f_min))) / (n_mels + 1)),
  );
  const rows = Array.from({ length: n_freqs }, (_, bin) =>
    Array.from({ length: n_mels }, (_unused, mel) => {
      const [hertz, [low, peak, high]] = [(bin * (sample_rate >> 1)) / (n_freqs - 1), edges.slice(mel, mel + 3)];
      const height = Math.max(0, Math.min((hertz - low) / (peak - low), (high - hertz) / (high - peak)));
      return norm ? (2 * height) / (high - low) : height;
    }),
  );
  return torch.tensor(rows);
}

const mel = defineSignature(
  (
    waveform: Tensor,
    sample_rate = 16000,
    n_fft = 400,
    win_length: number | null = null,
    hop_length: number | null = null,
    f_min = 0,
    f_max: number | null = null,
    n_mels = 128,
    power = 2,
    norm: "slaney" | null = null,
    mel_scale: MelScale = "htk",
  ) => ({ waveform, sample_rate, n_fft, win_length, hop_length, f_min, f_max, n_mels, power, norm, mel_scale }),
);

/** [..., n_mels, frames], with the defaults of torchaudio's MelSpectrogram. */
export function mel_spectrogram(...args: Call<typeof mel>): Tensor {
  const { waveform, n_fft, win_length, hop_length, f_max, power, ...bank } = bindCall("mel_spectrogram", mel, args);
  check(
    waveform instanceof torch.Tensor && waveform.ndim > 0 && waveform.is_floating_point(),
    "mel_spectrogram takes a float tensor of samples",
  );
  const span = win_length ?? n_fft;
  const compute = (): Tensor => {
    const spectra = torch.stft(
      waveform.reshape(-1, waveform.size(-1)).float(),
      n_fft,
      hop_length ?? span >> 1,
      span,
      torch.hann_window(span),
      { return_complex: false },
    );
    const energy = spectra.square().sum(-1);
    const filters = melscale_fbanks({ ...bank, n_freqs: (n_fft >> 1) + 1, f_max: f_max ?? bank.sample_rate >> 1 });
    const mels = filters.t().matmul(power === 2 ? energy : energy.pow(power / 2));
    return mels.reshape([...waveform.shape.slice(0, -1), ...mels.shape.slice(1)]);
  };
  return torch.device(waveform.device, () => torch.scope(compute));
}

const whisper = defineSignature((waveform: Tensor, n_mels = 80, n_samples: number | null = 480_000) => ({
  waveform,
  n_mels,
  n_samples,
}));

/** Whisper's `input_features`, from 16 kHz audio that is first padded or cut to `n_samples`: 30 s give [..., n_mels, 3000]. */
export function log_mel_spectrogram(...args: Call<typeof whisper>): Tensor {
  const { waveform, n_mels, n_samples } = bindCall("log_mel_spectrogram", whisper, args);
  return torch.scope(() => {
    const fitted =
      n_samples === null ? waveform : torch.nn.functional.pad(waveform, [0, n_samples - waveform.size(-1)]);
    const mels = mel_spectrogram(fitted, { hop_length: 160, n_mels, norm: "slaney", mel_scale: "slaney" });
    const logs = mels.get("...", ":-1").clamp_min(1e-10).log10();
    // It keeps 80 dB below the loudest point, and brings them near the range from -1 to 1.
    return logs
      .maximum(logs.amax([-2, -1], true).sub(8))
      .add(4)
      .div(4);
  });
}
