// Holds each kernel, on every path that this CPU runs, against its formula in f64. It loads no
// other native code, so that it also runs under an emulator and the sanitizers.
import assert from "node:assert/strict";
import { encoderTensors } from "../../model/encoder.ts";
import { ggmlType } from "../gguf/types.ts";
import { PASS_TOKENS, WEIGHT_TYPES } from "./abi.ts";
import { planEncoderPass } from "./encoder_plan.ts";
import { loadLibrary, runnablePaths } from "./library.ts";
import { boundedCopies } from "./bounded.ts";
import { Matrix } from "./matrix.ts";
import { normalization, product } from "./operations.ts";
import { assertNear, dice, dot, normed, rowAt } from "./formulas_testing.ts";
import { filledMatrix, randomFloats, randomWeights, rowsOf, TightWorkspace } from "./testing.ts";
import { firstDifference } from "./trial_cases.ts";

function roundedTo8Bits(input, span) {
  return [...input].map((value, i) => {
    const largest = rowAt(input, span, Math.floor(i / span)).reduce(
      (a, b) => Math.max(a, b, -b),
      0,
    );
    return Math.round(value * Math.fround(127 / largest)) * largest / 127;
  });
}

const ACTIVATIONS = {
  none: (x) => x,
  silu: (x) => x / (1 + Math.exp(-x)),
  gelu: (x) => x / 2 * (1 + Math.tanh(Math.sqrt(2 / Math.PI) * (x + 0.044715 * x ** 3))),
};

const plain = await loadLibrary("plain");

for (const path of await runnablePaths()) {
  const library = await loadLibrary(path);

  Deno.test(`${path}: products of every type match the formula, and are the same in any batch`, () => {
    assert.equal(library.path, path);
    const { random, upTo, pick } = dice(1);
    using reference = new TightWorkspace(plain, 1);
    for (const [round, name] of [...WEIGHT_TYPES, ...WEIGHT_TYPES, ...WEIGHT_TYPES].entries()) {
      using workspace = new TightWorkspace(library, upTo(3));
      const type = ggmlType(name);
      const columns = type.blockSize * upTo({ 1: 99, 32: 9, 256: 2 }[type.blockSize]);
      const tokens = round % 13 ? upTo(round < 30 ? 5 : 40) : PASS_TOKENS;
      const gated = random() < 0.3;
      const sizes = gated ? Array(2).fill(upTo(70)) : Array.from(Array(upTo(3)), () => upTo(45));
      const parts = sizes.map((rows, index) => {
        const other = type.blockSize > 1 ? pick(["F16", "Q8_0"]) : "F16";
        const own = index && random() < 0.3 ? ggmlType(other) : type;
        const stored = randomWeights(own, rows * columns, random);
        const bias = random() < 0.5 ? randomFloats(rows, random) : undefined;
        const weights = rowsOf(filledMatrix(reference, own, stored, columns));
        const matrix = filledMatrix(workspace, own, stored, columns, bias);
        rowsOf(matrix).forEach((row, i) => assertNear(row, [...weights[i]], 1e-6, name));
        const times = (input) => {
          const seen = own.blockSize > 1 ? roundedTo8Bits(input, type.blockSize) : [...input];
          return weights.map((row, i) => dot(seen, row) + (bias?.[i] ?? 0));
        };
        return { matrix, times };
      });
      const gate = gated ? parts.shift() : undefined;
      const activation = pick(gated ? ["silu", "gelu"] : Object.keys(ACTIVATIONS));
      const adds = random() < 0.5;
      const options = { gate: gate?.matrix, activation, adds };
      const multiply = product(workspace, parts.map(({ matrix }) => matrix), options);

      const width = parts.reduce((sum, { matrix }) => sum + matrix.rows, 0);
      const input = randomFloats(tokens * columns, random);
      const before = randomFloats(tokens * width, random);
      const output = before.slice();
      multiply(input, output, tokens);
      for (const token of new Set([0, upTo(tokens) - 1, tokens - 1])) {
        const [row, alone] = [rowAt(input, columns, token), rowAt(before, width, token).slice()];
        const [act, gates] = [ACTIVATIONS[activation], gate?.times(row)];
        const expected = parts.flatMap(({ times }) => times(row))
          .map((value, i) => (gates ? value * act(gates[i]) : act(value)) + (adds ? alone[i] : 0));
        assertNear(rowAt(output, width, token), expected, 1e-4, `${name}, round ${round}`);
        multiply(row, alone, 1);
        assert.deepEqual(alone, rowAt(output, width, token));
      }
    }
  });

  Deno.test(`${path}: the largest codes times the largest inputs do not overflow`, () => {
    using workspace = new TightWorkspace(library, 1);
    for (const type of WEIGHT_TYPES.map(ggmlType).filter(({ blockSize }) => blockSize > 1)) {
      // The second byte of an f16 must leave it finite, and 0xfb keeps all other bits high.
      for (const [byte, value] of [[0xfb, 1], [0xfb, -1], [0x80, 1], [0x80, -1]]) {
        const stored = new Uint8Array(type.blockBytes).fill(byte);
        const matrix = filledMatrix(workspace, type, stored, type.blockSize);
        const [input, output] = [new Float32Array(type.blockSize).fill(value), new Float32Array(1)];
        product(workspace, [matrix])(input, output, 1);
        assertNear(output, [dot(input, rowsOf(matrix)[0])], 1e-4, type.name);
      }
    }
  });

  Deno.test(
    `${path}: it passes the check of a host's first use`,
    { ignore: path === "plain" },
    () => {
      assert.equal(firstDifference(library, plain, false), null);
    },
  );

  Deno.test(`${path}: a NaN among the inputs is not lost in rounding`, () => {
    const { random } = dice(8);
    using workspace = new TightWorkspace(library, 1);
    for (const type of ["Q4_K", "Q8_0"].map(ggmlType)) {
      const matrix = filledMatrix(workspace, type, randomWeights(type, 256, random), 256);
      const output = new Float32Array(1);
      product(workspace, [matrix])(randomFloats(256, random).with(70, NaN), output, 1);
      assert.ok(Number.isNaN(output[0]), type.name);
    }
  });

  const bounded = (workspace, weights, columns, bias, gains) => {
    const stored = new Uint8Array(Float32Array.from(weights).buffer);
    const matrix = filledMatrix(workspace, ggmlType("F32"), stored, columns);
    return boundedCopies(workspace, [{ matrix, bias }], gains)[0];
  };

  Deno.test(`${path}: bounded products are near the formula, and the same in any batch`, () => {
    const { random, upTo } = dice(4);
    for (let round = 0; round < 12; round++) {
      using workspace = new TightWorkspace(library, upTo(3));
      const [rows, columns, tokens] = [upTo(70), upTo(200), round ? round + 1 : PASS_TOKENS];
      const [weights, bias, input] = [rows * columns, rows, tokens * columns]
        .map((count) => randomFloats(count, random));
      const multiply = product(workspace, [bounded(workspace, weights, columns, bias)]);
      const [output, alone] = [new Float32Array(tokens * rows), new Float32Array(rows)];
      multiply(input, output, tokens);
      for (let token = 0; token < tokens; token++) {
        const own = rowAt(input, columns, token);
        multiply(own, alone, 1);
        assert.deepEqual(alone, rowAt(output, rows, token));
        const errors = alone.map((value, i) =>
          value - bias[i] - dot(own, rowAt(weights, columns, i))
        );
        assert.ok(Math.max(...errors.map(Math.abs)) < 0.02 * Math.sqrt(columns), `round ${round}`);
      }
    }
  });

  Deno.test(`${path}: a bounded sum does not overflow when the input lies along the weights`, () => {
    const { random, upTo, pick } = dice(5);
    using workspace = new TightWorkspace(library, 1);
    for (let round = 0; round < 200; round++) {
      // Runs of equal values round the same way, which lengthens a block the most.
      const [count, sign] = [upTo(64), pick([1, -1])];
      const weights = Float32Array.from(
        { length: 64 },
        (_, i) => i >= count ? 0 : round % 2 ? sign : pick([1, -1]) * random() ** 4,
      );
      // These gains leave the columns as they are.
      const gains = weights.map((value) => Math.sqrt(Math.abs(value)));
      const input = weights.map((value) => value * (round % 3 ? 3 : -3));
      const output = new Float32Array(1);
      product(workspace, [bounded(workspace, weights, 64, undefined, gains)])(input, output, 1);
      assertNear(output, [dot(input, weights)], 0.04, `round ${round}`);
    }
  });

  Deno.test(`${path}: a large input with small weights does not drown the rest of its block`, () => {
    const { random } = dice(7);
    using workspace = new TightWorkspace(library, 1);
    const weights = randomFloats(64 * 64, random).map((value, i) => i % 64 ? value : value / 100);
    const input = randomFloats(64, random).with(0, 100);
    const output = new Float32Array(64);
    product(workspace, [bounded(workspace, weights, 64)])(input, output, 1);
    const errors = output.map((value, i) => value - dot(input, rowAt(weights, 64, i)));
    // With its columns as they are, this would be about 7.
    assert.ok(Math.hypot(...errors) < 1.5, `${Math.hypot(...errors)}`);
  });

  Deno.test(`${path}: GELU by the error function matches its integral`, () => {
    using workspace = new TightWorkspace(library, 1);
    const one = filledMatrix(
      workspace,
      ggmlType("F32"),
      new Uint8Array(Float32Array.of(1).buffer),
      1,
    );
    const gelu = product(workspace, [one], { activation: "gelu_erf" });
    let area = 0;
    for (let step = -8000; step <= 8000; step++) {
      area += Math.exp(-(((step - 0.5) / 1000) ** 2) / 2) / Math.sqrt(2 * Math.PI) / 1000;
      if (step % 50) continue;
      const output = new Float32Array(1);
      gelu(Float32Array.of(step / 1000), output, 1);
      assert.ok(Math.abs(output[0] - step / 1000 * area) < 3e-6, `${step}: ${output}`);
    }
  });

  Deno.test(`${path}: an encoder's pass matches the formula, and is the same on any threads`, () => {
    const { random, upTo } = dice(6);
    for (const headWidth of [2, 18, 32, 128]) {
      const [heads, width, mlpWidth] = [upTo(2), 3 + upTo(20), upTo(40)];
      const lengths = headWidth === 18 ? [290, 1] : [66 + upTo(4), 35, 1, 33];
      const sizes = { vocabSize: 9, positions: 290, tokenTypes: 2, width, headWidth };
      const layers = [{ heads, mlpWidth }];
      const shape = { ...sizes, normEpsilon: 0.01, activation: "gelu_tanh", layers };
      const tensors = Object.fromEntries(
        encoderTensors(shape).map(({ name, dims }) => [
          name,
          randomFloats(dims[0] * (dims[1] ?? 1), random),
        ]),
      );
      const sequences = lengths.map((length) => ({
        tokens: Array.from({ length }, () => upTo(9) - 1),
        types: Array.from({ length }, () => upTo(2) - 1),
      }));
      const run = (threads) => {
        using workspace = new TightWorkspace(library, threads);
        using alone = new TightWorkspace(library, 1);
        const weights = {
          isQuantized: () => false,
          vector: ({ name }) => tensors[name],
          matrix: ({ name, dims }, bias) => {
            const stored = new Uint8Array(tensors[name].buffer);
            return filledMatrix(workspace, ggmlType("F32"), stored, dims[1], tensors[bias?.name]);
          },
        };
        const room = { threads, alone: alone.pool, mostTokens: lengths.reduce((a, b) => a + b) };
        const forward = planEncoderPass(shape, weights, workspace, room);
        assert.throws(() => forward([...sequences, sequences[1]]), RangeError);
        return forward(sequences).map((states) => states.slice());
      };
      // Two threads take a share of these sequences each, and three split each operation.
      const states = run(1);
      for (const threads of [2, 3]) assert.deepEqual(run(threads), states);

      const add = (...rows) => [...rows[0]].map((_, i) => rows.reduce((a, row) => a + row[i], 0));
      const own = (module) => ({
        weight: tensors[`${module}.weight`],
        bias: tensors[`${module}.bias`],
      });
      const norm = (x, module) => normed(x, { ...own(module), epsilon: 0.01, centers: true });
      const linear = (x, module) => {
        const { weight, bias } = own(`blk.0.${module}`);
        return [...bias].map((value, i) => value + dot(x, rowAt(weight, x.length, i)));
      };
      for (const [at, { tokens, types }] of sequences.entries()) {
        const inputs = tokens.map((token, place) => {
          const rows = Object.entries({
            token_embd: token,
            position_embd: place,
            token_types: types[place],
          })
            .map(([table, row]) => rowAt(own(table).weight, width, row));
          return norm(add(...rows), "token_embd_norm");
        });
        const [keys, values] = ["attn_k", "attn_v"].map((part) =>
          inputs.map((x) => linear(x, part))
        );
        const queries = linear(inputs.at(-1), "attn_q");
        const mixed = [...Array(heads).keys()].flatMap((head) => {
          const part = (row) => row.slice(head * headWidth, (head + 1) * headWidth);
          const scores = keys.map((key) => dot(part(queries), part(key)) / Math.sqrt(headWidth));
          const odds = scores.map((score) => Math.exp(score - Math.max(...scores)));
          const total = odds.reduce((a, b) => a + b);
          return add(...values.map((row, t) => part(row).map((value) => value * odds[t] / total)));
        });
        const x = norm(add(inputs.at(-1), linear(mixed, "attn_output")), "blk.0.attn_output_norm");
        const update = linear(linear(x, "ffn_up").map(ACTIVATIONS.gelu), "ffn_down");
        const expected = norm(add(x, update), "blk.0.layer_output_norm");
        assertNear(states[at].subarray(-width), expected, 1e-4, `width ${headWidth}`);
      }
    }
  });

  Deno.test(`${path}: norms match the formula at any width`, () => {
    const { random, upTo } = dice(2);
    using workspace = new TightWorkspace(library, 3);
    for (let round = 0; round < 30; round++) {
      const [width, tokens, adds] = [1 + upTo(300), upTo(PASS_TOKENS), random() < 0.5];
      const bias = random() < 0.5 ? randomFloats(width, random) : undefined;
      const norm = { weight: randomFloats(width, random), bias, epsilon: 0.01, centers: !!bias };
      const input = randomFloats(tokens * width, random).map((value) => value + 2);
      const output = new Float32Array(input.length).fill(1);
      normalization(workspace, norm, adds)(input, output, tokens);
      for (const token of [0, tokens - 1]) {
        const expected = normed(rowAt(input, width, token), norm).map((value) => value + +adds);
        assertNear(rowAt(output, width, token), expected, 1e-5, `width ${width}`);
      }
    }
  });
}

Deno.test("sizes that do not fit are refused before native code sees them", () => {
  using workspace = new TightWorkspace(plain, 1);
  const [q4, floats] = [ggmlType("Q4_0"), (count) => new Float32Array(count)];
  const matrix = new Matrix(workspace, q4, 40, 64);
  const multiply = product(workspace, [matrix]);
  for (
    const refused of [
      () => new Matrix(workspace, ggmlType("IQ2_S"), 1, 256),
      () => new Matrix(workspace, q4, 1, 48),
      () => new Matrix(workspace, q4, 0, 32),
      () => new Matrix(workspace, q4, 2, 32, floats(3)),
      () => matrix.fill(32, new Uint8Array(36), new Int32Array(9)),
      () => matrix.fill(0, new Uint8Array(36), Int32Array.of(1)),
      () => matrix.readRow(40, floats(64)),
      () => matrix.readRow(0, floats(63)),
      () => multiply(floats(127), floats(80), 2),
      () => multiply(floats(128), floats(79), 2),
      () => multiply(floats(1e4), floats(1e4), PASS_TOKENS + 1),
      () => product(workspace, [matrix, new Matrix(workspace, q4, 40, 32)]),
      () => product(workspace, [matrix], { gate: new Matrix(workspace, q4, 39, 64) }),
      () => product(workspace, [matrix, ...boundedCopies(workspace, [{ matrix }])]),
    ]
  ) assert.throws(refused, RangeError, String(refused));
});
