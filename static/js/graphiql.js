const root = document.getElementById("graphiql");
const home = React.createElement("a", { href: root.dataset.home, className: "graphiql-logo-link" }, "Back to Retinue");
ReactDOM.createRoot(root).render(
  React.createElement(
    GraphiQL,
    {
      fetcher: GraphiQL.createFetcher({ url: root.dataset.endpoint, enableIncrementalDelivery: false }),
      defaultQuery: "{\n  agents {\n    nodes {\n      id\n      name\n      revision\n    }\n  }\n}\n",
    },
    React.createElement(GraphiQL.Logo, null, home),
  ),
);
