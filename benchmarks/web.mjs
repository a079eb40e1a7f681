// The timing half of web.py. Prints the median milliseconds of a call: ours, then the peer's.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

const [packages, folder, source] = process.argv.slice(2);
const [WARM_UP, ROUNDS, TURN] = [2000, 15, 100]; // the engine optimises in the background
const ort = createRequire(resolve(packages, "index.js"))("onnxruntime-web");
ort.env.wasm.numThreads = 1;
const session = await ort.InferenceSession.create(readFileSync(source));
const model = await (await import(pathToFileURL(resolve(folder, "model.mjs")))).load();

const [ours, theirs] = [{}, {}];
const feed = JSON.parse(readFileSync(resolve(folder, "feed.json")));
for (const [name, { type, shape, numbers }] of Object.entries(feed)) {
  const data = type === "int64" ? BigInt64Array.from(numbers, BigInt) : Float32Array.from(numbers);
  theirs[name] = new ort.Tensor(type, data, shape);
  if (model.inputs.some((input) => input.name === name)) ours[name] = { data, shape };
}

const actual = model.run(ours);
for (const [name, { data }] of Object.entries(await session.run(theirs))) {
  const limit = 1e-3 * data.reduce((most, x) => Math.max(most, Math.abs(x)), 0);
  if (!data.every((x, i) => Math.abs(x - actual[name].data[i]) <= limit)) {
    throw new Error(`${name} differs`);
  }
}

async function milliseconds(call, duration) {
  const start = performance.now();
  let calls = 0;
  do await call(calls++);
  while (performance.now() - start < duration);
  return (performance.now() - start) / calls;
}

const calls = [() => model.run(ours), () => session.run(theirs)];
const times = calls.map(() => []);
for (const call of calls) await milliseconds(call, WARM_UP);
for (let round = 0; round < ROUNDS; round++) {
  for (const [side, call] of calls.entries()) times[side].push(await milliseconds(call, TURN));
}
console.log(JSON.stringify(times.map((own) => own.sort((a, b) => a - b)[ROUNDS >> 1])));
