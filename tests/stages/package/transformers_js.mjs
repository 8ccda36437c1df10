// Runs packages in transformers.js: node transformers_js.mjs INSTALLATION < requests.json > answers.json
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const { env, pipeline } = createRequire(`${process.argv[2]}/`)("@huggingface/transformers");
env.allowRemoteModels = false;

const answers = [];
for (const { task, folder, dtype, input, options } of JSON.parse(readFileSync(0, "utf8"))) {
  const run = await pipeline(task, folder, { dtype });
  const isAudio = task === "automatic-speech-recognition";
  const result = await run(isAudio ? Float32Array.from(input) : input, options);
  answers.push(task === "feature-extraction" ? result.tolist() : result);
  await run.dispose();
}
console.log(JSON.stringify(answers));
