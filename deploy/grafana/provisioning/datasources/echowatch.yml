apiVersion: 1
datasources:
  - name: echowatch metrics
    uid: echowatch-metrics
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      timeInterval: 30s
  - name: echowatch catalogue
    uid: echowatch-catalogue
    type: frser-sqlite-datasource
    access: proxy
    jsonData:
      path: /var/lib/echowatch/catalog.db
      pathPrefix: "file:"
      pathOptions: mode=ro&_pragma=busy_timeout(5000)
