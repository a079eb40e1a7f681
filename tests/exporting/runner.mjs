// Runs the module in the current folder on each call in `calls.json`, and prints what comes of it.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const { load } = await import(pathToFileURL("model.mjs"));
const model = await load();
const encoded = ({ data, shape }) => ({
  data: Array.isArray(data) ? data : Buffer.from(data.buffer).toString("base64"),
  shape,
});
const decoded = ({ array, data, shape }) => ({
  data: array ? new globalThis[array](new Uint8Array(Buffer.from(data, "base64")).buffer) : data,
  shape,
});
const answers = JSON.parse(readFileSync("calls.json")).map((call) => {
  const inputs = model.inputs.map(({ name }, index) => [name, decoded(call[index])]);
  try {
    const outputs = model.run(Object.fromEntries(inputs));
    return model.outputs.map(({ name }) => encoded(outputs[name]));
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    return error.message;
  }
});
console.log(JSON.stringify(answers));
