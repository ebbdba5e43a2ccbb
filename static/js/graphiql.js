const root = document.getElementById("graphiql");
ReactDOM.createRoot(root).render(
  React.createElement(GraphiQL, {
    fetcher: GraphiQL.createFetcher({ url: root.dataset.endpoint, enableIncrementalDelivery: false }),
    defaultQuery: "{\n  agents {\n    nodes {\n      id\n      name\n      revision\n    }\n  }\n}\n",
  }),
);
