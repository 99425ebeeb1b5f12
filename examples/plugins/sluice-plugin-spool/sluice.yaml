# Writes each message of the queue "invoices" to a file in spool/, beside this one.
#
#   go build -o bin/examples/ ./examples/plugins/...
#   bin/sluice run -c examples/plugins/sluice-plugin-spool/sluice.yaml --plugin-dir bin/examples
serviceName: invoices
serviceType: DOCUMENT_LISTEN
config:
  framework:
    sinks:
      - name: spool
        parameters:
          directory: spool
  application:
    amqpServerConnection:
      connectionUrl: $SLUICE_AMQP_URL
    sourceName: invoices
