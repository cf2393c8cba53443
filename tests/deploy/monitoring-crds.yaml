# Stand-ins for two definitions of the Prometheus Operator. They have only the fields that the chart uses.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [selector, endpoints]
              properties:
                selector:
                  type: object
                  properties:
                    matchLabels: {type: object, additionalProperties: &text {type: string}}
                endpoints:
                  type: array
                  items:
                    type: object
                    properties:
                      port: *text
                      path: *text
                      interval: *text
                      honorLabels: {type: boolean}
                      authorization:
                        type: object
                        properties:
                          credentials: {type: object, properties: {name: *text, key: *text}}
                      relabelings:
                        type: array
                        items: {type: object, properties: {action: *text, regex: *text}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: prometheusrules.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: PrometheusRule, plural: prometheusrules}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                groups:
                  type: array
                  items:
                    type: object
                    properties:
                      name: &text {type: string}
                      rules:
                        type: array
                        items:
                          type: object
                          required: [expr]
                          properties:
                            record: *text
                            alert: *text
                            expr: *text
                            for: *text
                            labels: &texts {type: object, additionalProperties: *text}
                            annotations: *texts
