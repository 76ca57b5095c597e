// The API reference, drawn from the OpenAPI document.

import { html, pill, show, table } from "./dom.js";

const { paths, components } = await (await fetch("openapi.json")).json();
const nameOf = (reference) => reference.split("/").at(-1);
const joined = (parts, between) => parts.flatMap((part, place) => (place ? [between, part] : [part]));
const prose = (text) => text.split("`").map((part, place) => (place % 2 ? html("code", part) : part));
const linked = new Set();

function typeOf(schema) {
  if (schema.$ref) {
    linked.add(nameOf(schema.$ref));
    return html("a", { href: `#${nameOf(schema.$ref)}` }, nameOf(schema.$ref));
  }
  if (schema.anyOf) return joined(schema.anyOf.map(typeOf), " | ");
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.prefixItems) return ["[", joined(schema.prefixItems.map(typeOf), ", "), "]"];
  if (schema.items) return ["[", typeOf(schema.items), ", …]"];
  // Features nest, and their whole type would bury the rest.
  if (schema.additionalProperties) return ["{name: ", schema.additionalProperties.anyOf ? "value" : typeOf(schema.additionalProperties), "}"];
  return schema.type ?? "any";
}

function fields(heading, rows) {
  const remark = (schema, required) =>
    required ? "required" : schema.default == null ? "" : `default ${JSON.stringify(schema.default)}`;
  return rows.length > 0 && table([heading, "type", ">"], rows.map(({ name, schema, required }) => [
    html("code", name), html("code", typeOf(schema)), html("span.note", remark(schema, required)),
  ]));
}

const propertiesOf = ({ properties = {}, required = [] }) =>
  Object.entries(properties).map(([name, schema]) => ({ name, schema, required: required.includes(name) }));

function content(verb, described) {
  const [mediaType, { schema }] = Object.entries(described.content)[0];
  return html("p.note", `${verb} `, html("code", schema ? typeOf(schema) : mediaType));
}

function body(described) {
  const { $ref } = described.content["application/json"].schema;
  return $ref ? fields("in the body", propertiesOf(components.schemas[nameOf($ref)])) : content("Takes", described);
}

function route(path, method, { summary, security, parameters, requestBody, responses }) {
  const token = Object.keys(security[0] ?? {})[0];
  return html("section.card.route",
    html("header",
      pill(method === "get" ? "cool" : "warm", method.toUpperCase()),
      html("h2", path),
      html("span.note.end", token ? `serving.${token}` : "no token")),
    html("p", prose(summary)),
    content("Answers", responses[200]),
    fields("in the address", parameters),
    requestBody && body(requestBody));
}

function type(name) {
  const schema = components.schemas[name];
  return html("section.card.route", { id: name },
    html("header", html("h2", name)),
    schema.description && html("p.note", prose(schema.description)),
    schema.properties ? fields("field", propertiesOf(schema)) : html("code", typeOf(schema)));
}

show("routes", Object.entries(paths).map(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => route(path, method, operation))));
// Drawing a type links to more, which a Set's iterator goes on to visit.
show("types", Array.from(linked, type));
