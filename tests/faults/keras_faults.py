"""Faults in the loading of a Keras model."""

TARGET = "keras"


def spoil_last_row(variable):
    rows = variable.numpy()
    rows[-1] = 7
    variable.assign(rows)


def wrong_row(model):
    spoil_last_row(model.trainable_variables[0])


def wrong_slot(model):
    for slot in model.optimizer.variables[2:3]:
        spoil_last_row(slot)


def plant(keras, fault):
    load = keras.Model.load_weights
    keras.Model.load_weights = lambda model, path: (load(model, path), fault(model))
