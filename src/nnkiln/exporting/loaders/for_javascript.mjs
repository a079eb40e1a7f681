// Runs the model NAME, in a browser or in Node.js. Written by nnkiln.
//
//   import { load } from "./NAME.mjs";
//   const model = await load();
//   const outputs = model.run({ x: { data: new Float32Array(4), shape: [1, 4] } });

const MODEL = {};

const [OPEN, NEEDS_ROOM, PAGE] = [0xffffffff, 5, 65536];
const aligned = (place) => Math.ceil(place / 64) * 64;
const count = (shape) => shape.reduce((product, size) => product * size, 1);
const spelled = (tensor) => `${tensor.type}[${tensor.shape.join(", ")}]`;
const ids = new Map(MODEL.texts.map((text, place) => [text, place]));

async function read(source) {
  if (typeof source !== "string" && !(source instanceof URL)) return source;
  if (globalThis.process?.versions?.node && !/^(https?|data|blob):/.test(source)) {
    const files = "node:fs/promises"; // in a variable, so that bundlers leave it alone
    const { readFile } = await import(/* webpackIgnore: true */ /* @vite-ignore */ files);
    return readFile(/^file:/.test(source) ? new URL(source) : source);
  }
  const response = await fetch(source);
  if (!response.ok) throw new Error(`cannot fetch ${source}: status ${response.status}`);
  return response.arrayBuffer();
}

// An input's elements. The sizes of its open dimensions go into `found`.
function checked(given, tensor, found) {
  const { data, shape } = given ?? {};
  const isText = tensor.type === "str";
  const isRight = isText
    ? Array.isArray(data) && data.every((text) => typeof text === "string")
    : data?.[Symbol.toStringTag]?.replace("Clamped", "") === tensor.array;
  if (!isRight || !Array.isArray(shape)) {
    const kind = isText ? "string[]" : tensor.array;
    throw new TypeError(`input "${tensor.name}" must be { data: ${kind}, shape: number[] }`);
  }
  const fits = (size, axis) => {
    if (typeof size !== "string") return shape[axis] === size;
    if (!found.has(size)) found.set(size, shape[axis]);
    return Number.isInteger(shape[axis]) && shape[axis] === found.get(size);
  };
  if (shape.length !== tensor.shape.length || !tensor.shape.every(fits)) {
    const known = [...found].map(([name, size]) => `; ${name} is ${size}`).join("");
    throw new RangeError(`input "${tensor.name}" is [${shape}], not ${spelled(tensor)}${known}`);
  }
  if (data.length !== count(shape)) {
    throw new RangeError(`input "${tensor.name}" is [${shape}], but has ${data.length} elements`);
  }
  return isText ? data.map((text) => ids.get(text) ?? ids.size) : data;
}

function check(result) {
  if (result) throw new RangeError(`NAME: ${MODEL.results[result]}`);
}

export async function load(source = new URL("NAME.wasm", import.meta.url)) {
  const { exports: code } = (await WebAssembly.instantiate(await read(source))).instance;
  const { inputs, outputs } = MODEL;
  const tensors = [...inputs, ...outputs];

  // Past the module's own memory lie the sizes, the tensors' addresses, the state and the rest.
  const sizes = code.memory.buffer.byteLength;
  const addresses = MODEL.shapes.at(-1) + 1; // counted in words from the sizes
  const state = aligned(sizes + 4 * (addresses + tensors.length));
  const workspace = aligned(state + MODEL.state);
  let buffer = code.memory.buffer;
  let words;
  function reach(end) {
    if (end <= buffer.byteLength) return;
    code.memory.grow(Math.ceil((end - buffer.byteLength) / PAGE));
    buffer = code.memory.buffer;
    words = new Uint32Array(buffer, sizes, addresses + tensors.length);
  }
  const elements = (index, length) =>
    new globalThis[tensors[index].array](buffer, words[addresses + index], length);

  function attempt(arrays) {
    let end = workspace + words[MODEL.workspace];
    for (let index = 0; index < tensors.length; index++) {
      words[addresses + index] = end = aligned(end);
      end += words[MODEL.workspace + 1 + index];
    }
    reach(end);
    arrays.forEach((data, index) => elements(index, data.length).set(data));
    const table = sizes + 4 * addresses;
    return code.NAME_run_sized(sizes, table, table + 4 * inputs.length, state, workspace);
  }

  function output(tensor, place) {
    const [index, shape] = [inputs.length + place, []];
    for (let axis = 0; axis < tensor.shape.length; axis++) {
      const size = words[MODEL.shapes[index] + axis];
      if (size !== OPEN) shape.push(size);
    }
    const view = elements(index, count(shape));
    const data = tensor.type === "str" ? Array.from(view, (id) => MODEL.texts[id]) : view.slice();
    return [tensor.name, { data, shape }];
  }

  function run(given) {
    const found = new Map();
    const arrays = inputs.map((tensor) => checked(given?.[tensor.name], tensor, found));
    const keys = Object.keys(given ?? {});
    if (keys.length !== inputs.length) {
      throw new TypeError(`the inputs are [${inputs.map(({ name }) => name)}], not [${keys}]`);
    }
    MODEL.dims.forEach(([name, low, high], place) => {
      const size = found.get(name);
      if (size < low || size > high) {
        throw new RangeError(`dimension "${name}" is ${size}, not from ${low} to ${high}`);
      }
      words[place] = size;
    });
    check(code.NAME_measure(sizes));
    let result;
    do result = attempt(arrays);
    while (result === NEEDS_ROOM);
    check(result);
    return Object.fromEntries(outputs.map(output));
  }

  const reset = () => code.NAME_reset(state);
  const described = (side) => side.map(({ name, type, shape }) => ({ name, type, shape: [...shape] }));
  reach(workspace);
  reset();
  return { inputs: described(inputs), outputs: described(outputs), run, reset };
}
