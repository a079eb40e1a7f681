/** Elements lie in row-major order. A bool is a byte, and a float16 is given as its bits. */
export interface Tensor<Data> {
  data: Data;
  shape: number[];
}

/** An open dimension is given by its name or its formula. */
export interface TensorInfo {
  readonly name: string;
  readonly type: string;
  readonly shape: readonly (number | string)[];
}

export interface Model {
  readonly inputs: readonly TensorInfo[];
  readonly outputs: readonly TensorInfo[];
  /** The outputs are the caller's own. Throws a TypeError or a RangeError for wrong inputs. */
  run(inputs: Inputs): Outputs;
  /** Gives the state, such as an LSTM's, its first content. */
  reset(): void;
}

/** Without a `source`, it takes the .wasm file beside this one. Each model has its own state. */
export function load(source?: string | URL | ArrayBuffer | Uint8Array): Promise<Model>;
