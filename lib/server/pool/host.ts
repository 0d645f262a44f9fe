import { describeGpuUse, type LoadedModel } from "../../runtimes/engine.ts";
import { Generator, type GeneratorOptions } from "../../generate/generator.ts";
import type { GenerationEvent, GenerationRequest, Report } from "../../generate/protocol.ts";
import type { Embedding, EmbeddingRequest } from "../../embed/queue.ts";
import { messageOf } from "../../base/errors.ts";

/** A host takes the one kind of request that its model is for. */
export type HostRequest = GenerationRequest | EmbeddingRequest;
export type HostEvent = GenerationEvent | Embedding;
export type HostReport = Omit<Report, "events"> & { events: [request: number, HostEvent][] };

export interface HostInfo {
  contextTokens: number;
  gpuShare: number;
  /** Says which layers are on which GPU, if any are. */
  gpu?: string;
  hasChatTemplate: boolean;
  pid: number;
}

/** A loaded model, wherever it runs. Only plain JSON goes in and out. */
export interface ModelHost {
  info: HostInfo;
  submit(id: number, request: HostRequest): void;
  cancel(id: number): void;
  close(): Promise<void>;
}

interface HostListener {
  /** Fires when the host is no longer wanted, for a launch that takes long. */
  signal?: AbortSignal;
  /** `cpuMs` is what a process of its own has used since its last report. */
  report(report: HostReport, cpuMs?: number): void;
  /** The last call that a host makes. */
  crash(cause: string): void;
}

/** Resolves once the model is loaded and warm. */
export type Launch = (listener: HostListener) => Promise<ModelHost>;

export type HostOptions = Omit<GeneratorOptions, "report" | "crash">;

/** Runs a model on the calling thread, which its steps may block. */
export function localHost(
  model: LoadedModel,
  options: HostOptions,
  listener: HostListener,
): ModelHost & Pick<Generator, "rest"> {
  const generator = new Generator(model, {
    ...options,
    report: (report) => listener.report(report),
    crash: (error) => listener.crash(messageOf(error)),
  });
  const { engine: { contextTokens, gpuShare, gpu }, tokenizer } = model;
  return {
    info: {
      contextTokens,
      gpuShare,
      gpu: gpu && describeGpuUse(gpu),
      hasChatTemplate: !!tokenizer.chatTemplate,
      pid: Deno.pid,
    },
    submit: (id, request) => void generator.submit(id, request as GenerationRequest),
    cancel: (id) => generator.cancel(id),
    rest: (freesAll) => generator.rest(freesAll),
    async close() {
      await generator.close();
      await model[Symbol.asyncDispose]();
    },
  };
}
