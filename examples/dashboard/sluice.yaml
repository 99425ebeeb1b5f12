id: dashboard

host:
  subscribers:
    # Whoever opens the page can read this token, so it grants only what they may see.
    - token: plant-dashboard-example
      selector: "?plant//"
      allowedOrigins: ["http://127.0.0.1:8086"]

sharedConfigs:
  - sharedConfigName: broker
    sharedConfigType: AMQP_SERVER
    config:
      application:
        amqpServerConnection:
          connectionUrl: $SLUICE_AMQP_URL

services:
  - serviceName: machines
    serviceType: QUEUE_LISTENER
    config:
      sharedConfigName: broker
      application:
        sourceName: dashboard.machines
        diffusionTopicTemplate: ${site}/${machine}
      framework:
        payloadConverters:
          - name: $BytesMessageToJSONConverter

  # Lets `sluice send` stand in for the machines.
  - serviceName: reports
    serviceType: DOCUMENT_SEND
    config:
      sharedConfigName: broker
      application:
        targetName: dashboard.machines
        batchSize: 1
