// Shows the server's OpenAPI document in Swagger UI.
SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#viewer",
  validatorUrl: null, // By default, it sends the document's address to a public validator.
  deepLinking: true,
  defaultModelExpandDepth: 4,
  defaultModelsExpandDepth: -1, // Each route shows its own schemas.
});
