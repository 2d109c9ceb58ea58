// Renders openapi.json. Swagger UI would have to come from another host.
import { $, el, table } from "./dom.js";

const spec = await (await fetch("openapi.json")).json();
const resolve = (schema) => (schema.$ref ? spec.components.schemas[schema.$ref.split("/").pop()] : schema);

/** Text in which backticks mark code. */
const prose = (text = "", tag = "span") => el(tag, {}, ...text.split("`").map((part, at) => (at % 2 ? el("code", {}, part) : part)));

function typeOf(schema) {
  if (schema.$ref) return schema.$ref.split("/").pop();
  if (schema.enum) return schema.enum.join(" | ");
  if (schema.anyOf) return schema.anyOf.map(typeOf).join(" | ");
  return schema.type === "array" ? `[${typeOf(schema.items)}]` : (schema.type ?? "any");
}

function fields(title, content) {
  const schema = resolve(content?.["application/json"]?.schema ?? {});
  if (!schema.properties) return [];
  const rows = Object.entries(schema.properties).map(([name, field]) => [
    el("code", {}, name),
    typeOf(field),
    title === "reply" ? "" : schema.required?.includes(name) ? "required" : JSON.stringify(field.default ?? null),
    prose(field.description),
  ]);
  return [table([title, "type", title === "reply" ? "" : "default", ""], rows)];
}

$("docs").append(el("h1", {}, spec.info.title), prose(spec.info.description, "p"));
for (const [path, methods] of Object.entries(spec.paths)) {
  for (const [method, operation] of Object.entries(methods)) {
    const query = (operation.parameters ?? []).map((one) => [el("code", {}, one.name), one.in, "", prose(one.description)]);
    $("docs").append(
      el(
        "section",
        { className: "card" },
        el("h2", {}, el("code", {}, `${method.toUpperCase()} ${path}`)),
        prose(operation.description, "p"),
        query.length ? table(["parameter", "in", "", ""], query) : null,
        ...fields("request", operation.requestBody?.content),
        ...fields("reply", operation.responses["200"].content),
      ),
    );
  }
}
