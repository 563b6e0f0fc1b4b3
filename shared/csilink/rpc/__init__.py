"""The parts that the three services share: descriptors, serialisation, the server and the clients."""
